"""Errors that callers catch."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolbridge.records.runs import Result


class ToolbridgeError(Exception):
    """Something that the user can mend; the message says how."""


class Unreachable(ToolbridgeError):
    """Temporal, or every worker, does not answer."""


class NoSuchRun(ToolbridgeError):
    pass


class MissingKey(ToolbridgeError):
    """Something is encrypted with a key that this process lacks."""


class DecisionRefused(ToolbridgeError):
    """The decision changed nothing; the message says why."""


class RunFailed(ToolbridgeError):
    """The run ended without an answer."""

    def __init__(self, cause: str, record: "Result", *, cancelled: bool = False) -> None:
        super().__init__(cause)
        self.cause = cause
        self.record = record
        """What the run had done by then. Its effects stand."""
        self.cancelled = cancelled
