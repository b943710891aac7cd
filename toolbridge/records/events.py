"""A run's events, in order. `Event` is a union that type checkers narrow by `kind`."""

from datetime import datetime, timedelta
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .base import Packable, Record
from .callbacks import Wait
from .calls import Attempt, Call, Finding
from .decisions import Request, Verdict
from .files import FileRef
from .handoffs import TakeoverChange
from .messages import ToolCall
from .runs import Result
from .usage import Charge, Spend

ABANDONED = "The model's turn was abandoned."
"""The text of a `retry` event for a turn that an interrupt or a cancellation stopped."""


class BaseEvent(Record):
    """Any field can be read on any event. It is `None` or empty unless the event's kind has it."""

    kind: str
    at: datetime
    seq: int | None = None
    step: int = 0
    message_id: str | None = None
    """The user's message that the run was answering."""
    text: str = ""
    files: list[FileRef] | None = None
    call_id: str | None = None
    calls: list[ToolCall] | None = None
    charge: Charge | None = None
    latency: timedelta | None = None
    request: Request | None = None
    verdict: Verdict | None = None
    attempt: Attempt | None = None
    finding: Finding | None = None
    call: Call | None = None
    result: Result | None = None
    wait: Wait | None = None
    child: str | None = None
    agent: str | None = None
    by: str | None = None
    change: TakeoverChange | None = None
    note: str | None = None
    """What staff wrote for the agent or for each other. It is not for the user."""
    replaces: str | None = None
    """The earlier message that this one asks again."""
    cut_off: bool | None = None
    """The user interrupted this turn. Its text is what they had seen, and its usage is lost."""

    @property
    def spend(self) -> Spend | None:
        answered = self.kind != "retry" and not self.cut_off
        return Spend.of(self.charge, answered=answered) if self.charge else None


class TextEvent(BaseEvent):
    """What the user said, what toolbridge noted, or how the conversation was compacted."""

    kind: Literal["message", "notice", "compacted"]


class SeededEvent(BaseEvent):
    """A message of the `history` that a chat began with."""

    kind: Literal["seeded"]
    role: Literal["user", "assistant"]


class LiveEvent(BaseEvent):
    """All that the model has written of this step, or why the run waits for a worker. It has no `seq`."""

    kind: Literal["text", "stalled"]
    busy: bool | None = None
    """Workers serve the queue, and have not come to this run yet."""


class TurnEvent(BaseEvent):
    kind: Literal["turn"]
    calls: list[ToolCall]
    charge: Charge
    latency: timedelta


class RetryEvent(BaseEvent):
    """A request to a model failed."""

    kind: Literal["retry"]
    model: str | None = None


class RequestEvent(BaseEvent):
    """A person is asked, more people are, or the request has ended as `text` says."""

    kind: Literal["request", "escalated", "settled"]
    request: Request


class DecisionEvent(BaseEvent):
    kind: Literal["decision"]
    verdict: Verdict


class PendingEvent(BaseEvent):
    """A call waits for a callback."""

    kind: Literal["pending"]
    wait: Wait


class CompletionEvent(BaseEvent):
    kind: Literal["completion"]
    verdict: Verdict


class ChildEvent(BaseEvent):
    """A call has started the run `child`, of the agent in `text`."""

    kind: Literal["child"]
    child: str


class TransferEvent(BaseEvent):
    """`agent` has the run from here on, for the reason in `text`."""

    kind: Literal["transfer"]
    agent: str


class TakeoverEvent(BaseEvent):
    """A chat waits for a person, is in the hands of `by`, or is back with its `agent`."""

    kind: Literal["takeover"]
    change: TakeoverChange


class StaffEvent(BaseEvent):
    """What the person who has the chat said to the user."""

    kind: Literal["staff"]
    by: str


class AttemptEvent(BaseEvent):
    kind: Literal["attempt"]
    attempt: Attempt


class FindingEvent(BaseEvent):
    kind: Literal["finding"]
    finding: Finding


class CallEvent(BaseEvent):
    """A call has its result."""

    kind: Literal["call"]
    call: Call


class AnswerEvent(BaseEvent):
    """Its `result` has no calls: they are in the events before it."""

    kind: Literal["answer"]
    result: Result

    @property
    def ending(self) -> str:
        return self.result.stopped or "done"


class EndedEvent(BaseEvent):
    """The run ended with no answer, for the reason in `text`."""

    kind: Literal["ended"]
    ending: Literal["failed", "cancelled", "terminated"] | None = None
    by: str | None = None
    """Who cancelled or terminated it."""


Event: TypeAlias = Annotated[
    TextEvent
    | SeededEvent
    | LiveEvent
    | TurnEvent
    | RetryEvent
    | RequestEvent
    | DecisionEvent
    | PendingEvent
    | CompletionEvent
    | ChildEvent
    | TransferEvent
    | TakeoverEvent
    | StaffEvent
    | AttemptEvent
    | FindingEvent
    | CallEvent
    | AnswerEvent
    | EndedEvent,
    Field(discriminator="kind"),
]


class EventPage(Packable):
    first: int
    """The `seq` at which this execution took over from the one before it."""
    previous_run_id: str | None = None
    events: list[Event]
    more: bool
