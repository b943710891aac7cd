"""Declaring that a tool waits for a person."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypedDict, Unpack, overload

from typing_extensions import TypeVar

from .context import RunContext, ToolContext
from .options import checked_groups, require_count, require_duration, require_escalation, require_hook


class Untyped(Any):  # type: ignore[misc]
    """What type checkers take a lambda's `args` to be: it has any attribute, and fits any parameter."""


Args = TypeVar("Args", default=Untyped)
T = TypeVar("T", default=object)
Hook: TypeAlias = Callable[[Args, ToolContext], T | Awaitable[T]]
RunHook: TypeAlias = Callable[[RunContext], T | Awaitable[T]]


class _Anything(Protocol):
    """No annotated hook takes this, unless it takes anything."""

    def __getattr__(self, name: str) -> Any: ...
    def __getitem__(self, name: str) -> Any: ...


class _Options(TypedDict, Generic[Args], total=False):
    when: Hook[Args, bool] | None
    preview: Hook[Args, str] | None
    timeout: timedelta
    quorum: int | Hook[Args, int]
    groups: Sequence[str] | Hook[Args, Sequence[str]]
    exclude_starter: bool
    escalate: Mapping[timedelta, Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class Approval(Generic[Args]):
    when: Hook[Args, bool] | None = None
    """Only a return value of exactly `False` waives the review."""
    preview: Hook[Args, str] | None = None
    """The sentence that the reviewer reads. Raise `ToolError` if the call is impossible."""
    timeout: timedelta = timedelta(hours=24)
    quorum: int | Hook[Args, int] = 1
    """How many distinct people must approve."""
    groups: Sequence[str] | Hook[Args, Sequence[str]] = ()
    """Only people in one of these may approve, edit, deny or resolve. Empty means anyone."""
    exclude_starter: bool = False
    """Whoever started the run may not decide."""
    escalate: Mapping[timedelta, Sequence[str]] = field(default_factory=dict, hash=False)
    """After each wait, those groups may decide too, and `on_request` is called again."""

    if TYPE_CHECKING:  # without the first, pyright takes a lambda's `args` for an `object`

        @overload
        def __init__(self: "Approval[Untyped]", **options: Unpack[_Options[_Anything]]) -> None: ...
        @overload
        def __init__(self, **options: Unpack[_Options[Args]]) -> None: ...
        def __init__(self, **options: Any) -> None: ...

    def __post_init__(self) -> None:
        require_hook("Approval's when", self.when)
        require_hook("Approval's preview", self.preview)
        require_duration("Approval's timeout", self.timeout)
        if callable(self.quorum):
            require_hook("Approval's quorum", self.quorum)
        else:
            require_count("Approval's quorum", self.quorum)
        if callable(self.groups):
            require_hook("Approval's groups", self.groups)
        else:
            checked_groups("Approval's groups", self.groups)
        if not isinstance(self.exclude_starter, bool):
            raise TypeError(
                f"Approval's exclude_starter must be True or False, not {self.exclude_starter!r}."
            )
        require_escalation("Approval", self.escalate, self.timeout)
