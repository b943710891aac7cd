"""Declaring what checks the text that goes into a run and comes out of it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from .context import RunContext
from .options import require_hook

TextHook: TypeAlias = Callable[[str, RunContext], str | Awaitable[str]]


class Blocked(Exception):
    """Raised by a guard, to end the user's message as `blocked`. The user reads its text."""


@dataclass(frozen=True, kw_only=True)
class Guard:
    """Each hook takes `(text, ctx)`, and returns the text to use or raises `Blocked`."""

    message: TextHook | None = None
    """Sees each user message before the model does."""
    result: TextHook | None = None
    """Sees each tool's result before it is stored."""
    answer: TextHook | None = None
    """Sees all that the model writes for the user, before anyone reads it."""

    def __post_init__(self) -> None:
        for name, hook in vars(self).items():
            require_hook(f"Guard's {name}", hook, ("text", "ctx"))
