"""Errors that callers catch."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolbridge.records.runs import Result


class ToolbridgeError(Exception):
    """Something that the user can mend; the message says how."""


class Unreachable(ToolbridgeError):
    """Temporal, or every worker, does not answer."""


class Busy(Unreachable):
    """Workers serve the queue, and none has answered in time."""


class StoreFailed(Unreachable):
    """The store in `TOOLBRIDGE_STORE` does not answer, or refuses."""


class SearchUnavailable(ToolbridgeError):
    """The namespace lacks the search attribute that a filter needs."""


class NoSuchRun(ToolbridgeError):
    pass


class UnreadableRun(ToolbridgeError):
    """A run is stored in a form that this process cannot open."""


class MissingKey(UnreadableRun):
    """Something is encrypted with a key that this process lacks."""


class Incomplete(UnreadableRun):
    """An answer across runs lacks some of them. `readable` is the rest, to be shown only with the message."""

    def __init__(self, causes: dict[str, str], readable: list[Any]) -> None:
        id, cause = next(iter(causes.items()))
        which = f"{len(causes):,} runs cannot be read here, among them {id!r}."
        if len(causes) == 1:
            which = f"The run {id!r} cannot be read here."
        super().__init__(f"{which} {cause}")
        self.readable = readable


class MessageRefused(ToolbridgeError):
    """The chat is closed or its queue is full, so nothing was sent."""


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


class UnreadableRecords(ToolbridgeError):
    """Some of the archive's records are damaged, or need a key that this process lacks."""
