"""Declaring how a tool's effect is taken back."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from .approval import Approval, Hook
from .options import require_hook

UndoFunction = Callable[[Any, Any, Any], object]


@dataclass(frozen=True)
class Undo:
    """`function(args, result, ctx)` gets the arguments that really ran, and the tool's whole result."""

    function: UndoFunction
    _: KW_ONLY
    effect: Literal["idempotent", "once"] = "once"
    approval: bool | Approval[Any] | None = None
    reconcile: Hook[Any, object] | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError("undo must be a function that takes (args, result, ctx), or an Undo.")
        require_hook("undo", self.function, ("args", "result", "ctx"))
        if self.effect not in ("idempotent", "once"):
            raise ValueError(f"An undo's effect must be 'idempotent' or 'once', not {self.effect!r}.")
