"""What the workflow gives to the model's activity, and what that returns."""

from datetime import timedelta
from typing import Any, Literal

from pydantic import Field

from .base import Record
from .calls import Plan
from .messages import AssistantMessage, Cursor, Message
from .tasks import Scope
from .usage import Charge


class TurnTask(Record):
    scope: Scope
    step: int
    model: int
    """A place in the agent's fallback order."""
    phase: Literal["first", "later", "wrap_up"]
    known: Cursor
    """The part of the transcript that the last turn's worker has."""
    new: list[Message] | None = None
    """The rest of it; `None` if that is large and must be read by query."""
    chat: bool | None = None
    """Someone is reading the text as it is written."""


class Turn(Record):
    message: AssistantMessage
    plans: list[Plan] = Field(default_factory=list)
    stop: Literal["done", "refused", "truncated", "invalid_output", "over_limit"] = "done"
    problem: str | None = None
    """What to tell the model after `invalid_output` or `over_limit`."""
    output: Any = None
    charge: Charge
    latency: timedelta


class TurnFailure(Record):
    """The details of a failed model activity."""

    kind: Literal["transient", "final", "overflow"]
    retry_after: timedelta | None = None
    persistent: bool | None = None
    """No outage, so waiting will hardly mend it: a reply that cannot be read is one such."""
    charge: Charge | None = None


class LiveText(Record):
    """A model activity's heartbeat."""

    step: int
    text: str
