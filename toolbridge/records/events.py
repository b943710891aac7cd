"""A run's story, in order."""

from datetime import datetime, timedelta
from typing import Literal

from .base import Record
from .calls import Attempt, Call, Finding
from .decisions import Request, Verdict
from .messages import ToolCall
from .runs import Result
from .usage import Charge

EventKind = Literal[
    "message",  # text: what the user said
    "turn",  # text, calls, charge, latency: the model answered
    "retry",  # text, charge: a request to a model failed
    "notice",  # text: toolbridge told the model something, or refused a chat message
    "compacted",  # text
    "request",  # request: a person is asked
    "decision",  # verdict
    "settled",  # request, text: how the request ended
    "attempt",  # attempt
    "finding",  # finding
    "call",  # call: it has its result
    "answer",  # result, without its calls
    "ended",  # text: why the run failed or was cancelled
    # These two are seen only live, and have no `seq`:
    "text",  # text: all that the model has written of this step; replaces the previous one
    "stalled",  # text: no worker takes the run's work
]


class Event(Record):
    kind: EventKind
    at: datetime
    seq: int | None = None
    step: int = 0
    text: str = ""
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


class EventPage(Record):
    first: int
    """The `seq` at which this execution took over from the one before it."""
    previous_run_id: str | None = None
    events: list[Event]
    more: bool
