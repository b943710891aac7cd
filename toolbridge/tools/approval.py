"""Declaring that a tool waits for a person."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeAlias, TypeVar

from .context import ToolContext
from .options import require_count, require_duration, require_hook

T = TypeVar("T")
Hook: TypeAlias = Callable[[Any, ToolContext], T | Awaitable[T]]


@dataclass(frozen=True, kw_only=True)
class Approval:
    when: Hook[bool] | None = None
    """Only a return value of exactly `False` waives the review."""
    preview: Hook[str] | None = None
    """The sentence that the reviewer reads. Raise `ToolError` if the call is impossible."""
    timeout: timedelta = timedelta(hours=24)
    quorum: int | Hook[int] = 1
    """How many distinct people must approve."""

    def __post_init__(self) -> None:
        require_hook("Approval's when", self.when)
        require_hook("Approval's preview", self.preview)
        require_duration("Approval's timeout", self.timeout)
        if callable(self.quorum):
            require_hook("Approval's quorum", self.quorum)
        else:
            require_count("Approval's quorum", self.quorum)
