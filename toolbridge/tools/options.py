"""Checks that report a mistake where it is declared."""

import inspect
from collections.abc import Mapping
from datetime import timedelta

from pydantic import TypeAdapter, ValidationError

from toolbridge.records.base import explain
from toolbridge.records.people import Groups

LONGEST = timedelta(days=3650)
_GROUPS: TypeAdapter[list[str]] = TypeAdapter(Groups)


def require_duration(name: str, value: object) -> None:
    if not isinstance(value, timedelta):
        raise TypeError(f"{name} must be a timedelta, such as timedelta(seconds=30), not {value!r}.")
    if not timedelta(0) < value <= LONGEST:
        raise ValueError(f"{name} must be positive and at most ten years, not {value}.")


def require_count(name: str, value: object, most: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
    if most is not None and value > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value:,}.")


def require_hook(name: str, hook: object, parameters: tuple[str, ...] = ("args", "ctx")) -> None:
    if hook is None:
        return
    try:
        inspect.signature(hook).bind(*parameters)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{name} must be a function that takes ({', '.join(parameters)}).") from None


def require_escalation(owner: str, escalate: object, timeout: timedelta) -> None:
    if not isinstance(escalate, Mapping):
        raise TypeError(f"{owner}'s escalate maps waits to groups, as in {{timedelta(hours=2): ['leads']}}.")
    for wait, groups in escalate.items():
        require_duration(f"A wait in {owner}'s escalate", wait)
        checked_groups(f"The groups in {owner}'s escalate", groups)
        if wait >= timeout:
            raise ValueError(f"{owner}'s escalate waits {wait}, but its timeout is {timeout}.")


def checked_groups(name: str, value: object) -> list[str]:
    if not isinstance(value, list | tuple | set | frozenset):
        raise TypeError(f"{name} must be a list of names, such as ['finance'], not {value!r}.")
    try:
        return _GROUPS.validate_python(value)
    except ValidationError as error:
        raise ValueError(f"{name}: {explain(error)}.") from None
