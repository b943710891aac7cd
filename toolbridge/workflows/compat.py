"""The format number, and every question that only an execution of an earlier format asks.

A new run names its format in its input, and writes no marker for it. An execution whose input names none
was begun by a release of format 1 or 2. It replays under the rules of that release, with the frozen call
machine in `released/`. At its first new workflow task it writes one marker and moves up to today's format,
so the old rules never decide anything new.

To change what a released history would schedule or record, add a `Change` and ask `format.has` for it.
"""

from collections import Counter
from collections.abc import Callable
from enum import StrEnum
from typing import Any

from temporalio import workflow

from toolbridge.records import names
from toolbridge.records.base import Record
from toolbridge.records.signatures import SIGNATURE_ERRORS, SignatureError

from .markers import marked


class Change(StrEnum):
    """What changed between formats. Format 2 marked its changes in history under these names."""

    # Format 2, in the agent loop.
    ASK_OTHER_WORKERS = "ask-other-workers"
    """An agent that this worker lacks is sought among the others."""
    MESSAGE_HOOKS = "message-hooks"
    """The agent's hooks run for each user message."""
    EMPTY_TURNS = "empty-turns"
    """A model that says nothing is asked again."""
    FAILED_HOOK = "failed-hook"
    """A hook that fails in a turn fails the message, and no other model is tried."""
    UNREADABLE_REPLIES = "unreadable-replies"
    """A model whose replies cannot be read is given up after five."""
    UNANSWERED_MESSAGE = "unanswered-message"
    """A message that no model answers leaves its chat open."""
    INTERRUPT = "interrupt"
    """A message can stop those before it."""
    FILES = "files"
    """Messages and results keep their files."""
    CANCEL_BEFORE_CONTINUING = "cancel-before-continuing"
    """After a signal, the run looks for a cancellation before it continues as new."""

    # Format 2, in the call machine. Only `released/` asks for these.
    APP_FAILED = "app-failed"
    """A call that the application could not prepare ends as `error`, not `invalid`."""
    BLOCKED_RESULT = "blocked-result"
    """The `result` guard can end a message."""
    BUSY_QUEUE = "busy-queue"
    """A call keeps waiting on a queue whose workers are busy."""
    CALLBACKS = "callbacks"
    """The signal `complete` is read."""
    CHILDREN = "children"
    """An update from a sub-agent that has ended is dropped without a notice."""
    DECIDERS = "deciders"
    """Groups, escalation and `exclude_starter` count."""
    HALT_ON_ERROR = "halt-on-error"
    """The calls after a failed one can be skipped."""
    LATE_REPORTS = "late-reports"
    """The signal `late` is read."""
    OUTCOME_FIRST = "outcome-first"
    """An edited call that failed says so before it names the edit."""
    PROOF_OF_NO_START = "proof-of-no-start"
    """Only proof from Temporal shows that an attempt never began."""
    REMEMBER = "remember"
    """A key can be held across runs."""
    SHARING_AN_EDIT = "sharing-an-edit"
    """A repeat of a call that was then edited is judged afresh."""
    STRICTER = "stricter"
    """The gate is checked again before the first attempt."""
    WAITING_OUT = "waiting-out"
    """Nothing runs again while a lost attempt may still land."""

    # Format 3, which has no markers. Its call machine is new as a whole.
    RESULTS_BEFORE_CANCEL = "3: results before cancel"
    """Work that ends in the same workflow task as a cancellation keeps its result."""
    QUEUE_MEMO = "3: queue memo"
    """A chat shows senders how full its queue is."""
    CANCELLATION_RECORD = "3: cancellation record"
    """A cancellation is archived."""
    SUMMARIES = "3: summaries"
    """Compaction asks the model for a summary of what it drops."""
    REFUSALS = "3: refusals"
    """What a model refuses is sought, and taken out of the conversation."""
    CUT_OFF_ANSWER = "3: cut-off answer"
    """An interrupted turn keeps what the user saw of it."""
    SHORT_COSTS = "3: short costs"
    """A reset marks the run's cost as short, and an attempt whose usage is lost counts toward `max_cost`."""
    SCREENING = "3: screening"
    """A title, a chat's `history` and its queued messages pass the guards before anyone is shown them."""
    EARLIER_FILES = "3: earlier files"
    """A request says which of its files came with an earlier message."""
    CHAT_ENDING = "3: chat ending"
    """An open chat shows lists that its latest message got no answer."""


# Records that forbid unknown fields. A signal or an input that a release refused stays refused on replay.
_FIELDS_OF_FORMAT_2 = {
    "Decision": {"seen", "groups", "signature"},
    "Start": {"max_cost", "history", "files", "parent"},
}
_FIELDS_OF_FORMAT_3 = {"Completion": {"attempt"}, "Start": {"undo", "by", "priority"}}


class Format:
    """Which rules this execution follows now."""

    def __init__(self, declared: int | None) -> None:
        self.is_current = declared == names.FORMAT
        self.on_moving_up: Callable[[], None] = lambda: None
        self._refusals: Counter[str] = Counter()
        self._decisions = 0
        self.move_up_if_due()

    def move_up_if_due(self) -> None:
        """Call it wherever the workflow wakes, before anything else."""
        if not self.is_current and marked(f"format-3-at-{workflow.info().get_current_history_length()}"):
            self.is_current = True
            self.on_moving_up()

    def has(self, change: Change) -> bool:
        if self.is_current or change.startswith("3: "):
            return self.is_current
        return self._patched(change)

    def _patched(self, name: str) -> bool:
        """Temporal keeps its first answer for an ID, so format 2 moved on to a new ID after each no."""
        applies = workflow.patched(f"{name}-{self._refusals[name]}")
        self._refusals[name] += not applies
        return applies

    def unknown_field(self, record: Record) -> str | None:
        """A field for which the release that read this record refused it."""
        if self.is_current:
            return None
        kind, given = type(record).__name__, record.model_fields_set
        refused = sorted(given & _FIELDS_OF_FORMAT_3.get(kind, set())) or (
            field
            for field in sorted(given & _FIELDS_OF_FORMAT_2.get(kind, set()))
            if not (workflow.patched if kind == "Start" else self._patched)(f"{kind}.{field}")
        )
        return next(iter(refused), None)

    def signature_error_of_next_decision(self) -> SignatureError | None:
        """Format 2 marked only the signatures that it refused."""
        self._decisions += 1
        return next(
            (error for error in SIGNATURE_ERRORS if workflow.patched(f"{error}-{self._decisions}")), None
        )


def lock_is_current(declared: int | None) -> bool:
    """A key's lock of format 2 started a timer after each change, and let its history grow longer.

    It does so until it continues as new.
    """
    return declared is not None


def state_fields(stored: dict[str, Any]) -> dict[str, Any]:
    """The state that an execution was given at continue-as-new, in today's shape."""
    if "format" not in stored:
        stored["released"] = {
            name: stored.pop(name) for name in ("calls", "claims", "reset") if name in stored
        }
        stored["resolutions"] = stored.pop("rulings", {})
    return stored
