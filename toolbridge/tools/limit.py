"""Declaring a limit on calls, and a budget for model turns. Both hold across runs."""

import re
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from decimal import Decimal, InvalidOperation
from typing import Any

from toolbridge.records.quotas import Caps

from .approval import Approval, Hook, RunHook
from .options import require_count, require_duration, require_hook

Number = int | float | Decimal | str
_LARGEST, _FINEST = Decimal("1e15"), Decimal("1e-9")  # sums of these fit Decimal's 28 digits exactly


def exact(what: str, value: object) -> Decimal:
    """A float is taken as it prints, so that 0.1 three times is 0.3."""
    try:
        number = Decimal(str(value)) if isinstance(value, Number) and not isinstance(value, bool) else None
        if number is not None and number.is_finite() and 0 <= number <= _LARGEST:
            return number if number == number.quantize(_FINEST) else number.quantize(_FINEST, "ROUND_UP")
    except InvalidOperation:
        pass
    raise ValueError(f"{what} must be a number from 0 to {_LARGEST:,f}, not {value!r}.")


@dataclass(frozen=True)
class Limit:
    """Caps how many calls happen in a sliding window, or what they add up to, or both."""

    name: str
    """Tools that name the same limit share it."""
    _: KW_ONLY
    window: timedelta
    count: int | None = None
    total: Number | None = None
    amount: Hook[Any, Number] | None = None
    """What a call adds to the total."""
    per: Hook[Any, object] | None = None
    """Each value that it gives has a limit of its own."""
    over: Approval[Any] | None = None
    """Who may allow a call past the limit. Without it, such a call is refused."""
    shared: bool = False
    """Counts across tenants."""

    def __post_init__(self) -> None:
        what = _checked("Limit", self)
        if self.count is None and self.total is None:
            raise ValueError(f"{what} needs a count, a total or both.")
        if self.count is not None:
            require_count(f"{what}'s count", self.count)
        if (self.total is None) != (self.amount is None):
            raise ValueError(
                f"{what}: total and amount go together. amount says what a call adds to the total."
            )
        if self.total is not None:
            exact(f"{what}'s total", self.total)
        require_hook(f"{what}'s amount", self.amount)
        require_hook(f"{what}'s per", self.per)
        if not isinstance(self.over, Approval | None):
            raise TypeError(f"{what}'s over must be an Approval, such as Approval(groups=['finance']).")

    @property
    def caps(self) -> Caps:
        total = None if self.total is None else exact("total", self.total)
        return Caps(window=self.window, count=self.count, total=total)


@dataclass(frozen=True)
class Budget:
    """Caps what model turns cost in a sliding window."""

    name: str
    """Agents that name the same budget share it."""
    _: KW_ONLY
    usd: Number
    window: timedelta
    per: RunHook[object] | None = None
    """Each value that it gives has a budget of its own."""
    shared: bool = False
    """Counts across tenants."""

    def __post_init__(self) -> None:
        what = _checked("Budget", self)
        if not exact(f"{what}'s usd", self.usd):
            raise ValueError(f"{what}'s usd must be more than 0.")
        require_hook(f"{what}'s per", self.per, ("ctx",))

    @property
    def caps(self) -> Caps:
        return Caps(window=self.window, total=exact("usd", self.usd))


def _checked(kind: str, declared: Limit | Budget) -> str:
    if not (isinstance(declared.name, str) and re.fullmatch(r"\w[\w .-]{0,99}", declared.name)):
        raise ValueError(
            f"A {kind}'s name has 1 to 100 letters, digits, spaces or _ . -, unlike {declared.name!r}."
        )
    what = f"{kind} {declared.name!r}"
    require_duration(f"{what}'s window", declared.window)
    if not isinstance(declared.shared, bool):
        raise TypeError(f"{what}'s shared must be True or False.")
    return what


def require_distinct(option: str, given: object, kind: type[Limit] | type[Budget]) -> None:
    if not (isinstance(given, list | tuple) and all(isinstance(each, kind) for each in given)):
        raise TypeError(f"{option} must be a list of {kind.__name__}")
    if len({each.name for each in given}) < len(given):
        raise ValueError(f"two of its {option} have the same name")
