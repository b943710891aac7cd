"""What a tool is told, and what it can say back besides a result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Final


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Passed to hooks, and to a tool that has a parameter of this type."""

    idempotency_key: str
    """The same for every attempt at this call; with `key=`, the same for that key in every run."""
    call_id: str = ""
    workflow_id: str = ""
    attempt: int = 1
    context: Mapping[str, Any] = field(default_factory=dict)
    """Set by whoever started the run. The model can neither see nor change it."""
    approved_by: tuple[str, ...] = ()


class ToolError(Exception):
    """This attempt did nothing. The model reads the message, so say how to mend the call."""


class NotHappened(Enum):
    NOT_HAPPENED = "NOT_HAPPENED"


NOT_HAPPENED: Final = NotHappened.NOT_HAPPENED
"""What `reconcile` returns when the outside system has no trace of the effect."""
