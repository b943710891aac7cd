"""Declaring what checks the text that goes into a run and comes out of it, and the calls that it makes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from .context import RunContext, ToolContext
from .options import require_hook

TextHook: TypeAlias = Callable[[str, RunContext], str | Awaitable[str]]


class Blocked(Exception):
    """Raised by a guard, to end the user's message as `blocked`. The user reads its text."""


@dataclass(frozen=True, kw_only=True)
class GuardedCall:
    """What `Guard(call=)` is asked about."""

    agent: str
    """The one that makes the call, which may be a sub-agent."""
    tool: str
    arguments: dict[str, Any]
    """As JSON, validated and with their defaults filled in."""


CallHook: TypeAlias = Callable[[GuardedCall, ToolContext], bool | Awaitable[bool | None] | None]


@dataclass(frozen=True, kw_only=True)
class Guard:
    """Each hook on text takes `(text, ctx)`, and returns the text to use or raises `Blocked`."""

    message: TextHook | None = None
    """Sees each user message before the model does."""
    result: TextHook | None = None
    """Sees each tool's result before it is stored."""
    answer: TextHook | None = None
    """Sees all that the model writes for the user, before anyone reads it."""
    call: CallHook | None = None
    """Sees each call before it runs, sub-agents' too. To refuse it, return `False` or raise `ToolError`."""

    def __post_init__(self) -> None:
        for name, hook in vars(self).items():
            require_hook(f"Guard's {name}", hook, ("call" if name == "call" else "text", "ctx"))
