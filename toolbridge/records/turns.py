"""What the workflow gives to the model's activity, and what that returns."""

from datetime import timedelta
from typing import Any, Literal

from pydantic import Field

from .base import Record
from .calls import Plan
from .files import FileRef
from .long_texts import Shortened
from .messages import AssistantMessage, Cursor, Message
from .parts import Spans
from .runs import HistoryMessage
from .tasks import Scope
from .usage import Charge

UNREAD = "[The message is not shown, since no guard has passed it.]"
Phase = Literal["first", "later", "wrap_up"]


class Choices(Record):
    """What an agent's hooks chose for one user message."""

    message: int
    """The number of the message's first event."""
    instructions: str | None = None
    """A digest of their text, which the run's state has."""
    tools_on: list[str]
    """Among the tools that have `enabled`."""


class PrepareTask(Record):
    scope: Scope
    message: int
    known_instructions: str | None = None
    """The digest of those that the run has already."""
    text_files: list[FileRef] | None = None


class Attachment(Shortened):
    """A file of a user's message."""

    file: FileRef
    text: str | None = None
    """For the model, if it is a text file: its beginning, as the `message` guard left it."""


class Prepared(Record):
    """A user message is ready for the model, unless it is `blocked` or has a `failure`."""

    text: str | None = None
    """Set if the `message` guard changed it or did not pass it."""
    blocked: str | None = None
    failure: str | None = None
    choices: Choices | None = None
    instructions: str | None = None
    """Set if they have changed."""
    models: list[str] | None = None
    model_timeout: timedelta | None = None
    attachments: list[Attachment] | None = None


class ScreenTask(Record):
    scope: Scope
    said: list[HistoryMessage]


class Screened(Record):
    changed: dict[int, str] = Field(default_factory=dict)
    """What the guards left of each text that they changed, by its place."""
    failure: str | None = None

    def applied_to(self, said: list[HistoryMessage]) -> list[HistoryMessage]:
        return [
            HistoryMessage(role=each.role, content=self.changed.get(place, each.content))
            for place, each in enumerate(said)
        ]


class RereadTask(Record):
    scope: Scope
    after: Cursor
    but: int
    """The place of the message under way, which the guard has passed."""
    staff_only: bool = False
    notes: list[str]
    """What compaction has kept of turns that are gone."""


class Reread(Record):
    """What an agent's guards made of one page of the conversation."""

    end: Cursor
    more: bool = False
    changed: dict[int, Message] = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)
    failure: str | None = None


class OfferedTool(Record):
    name: str
    description: str
    parameters: dict[str, Any]


class Briefing(Record):
    """What a model was told besides the conversation. History has it only when it changes."""

    digest: str
    instructions: str
    """They follow the text of the `instructions` hook, if `after_hook`."""
    after_hook: bool
    tools: list[OfferedTool]


class ModelRequest(Record):
    """What the model was given at one step."""

    instructions: str | None = None
    """`None`, like `tools`, for a step that the first release made."""
    tools: list[OfferedTool] | None = None
    messages: list[Message]
    more: bool = False


class SummaryTask(Record):
    so_far: str | None = None
    start: int
    end: int
    """With `start`, the places of the messages to add to it."""
    chars: int
    """How long it should be."""
    most: int | None = None
    """Set if the messages must be shortened to this many characters, for the model to take them."""


class TurnTask(Record):
    scope: Scope
    step: int
    own_step: int | None = None
    """Without the steps of other agents, if any has had the run."""
    model: int
    """A place in the agent's fallback order."""
    phase: Phase
    known: Cursor
    """The part of the transcript that the last turn's worker has."""
    new: list[Message] | None = None
    """The rest of it; `None` if that is large and must be read by query."""
    chat: bool | None = None
    """The run is a chat, so the model may ask for a person."""
    batch: bool | None = None
    """Nobody is waiting for its text."""
    choices: Choices | None = None
    known_briefing: str | None = None
    has_long_texts: bool | None = None
    """The model is offered the tool that reads them."""
    summary: SummaryTask | None = None
    """Set to get a summary in place of a turn."""
    probe: Spans | None = None
    """Set to learn only whether the model takes these parts of the conversation."""


class Turn(Record):
    message: AssistantMessage
    plans: list[Plan] = Field(default_factory=list)
    stop: Literal["done", "refused", "truncated", "invalid_output", "over_limit", "blocked"] = "done"
    problem: str | None = None
    """What to tell the model after `invalid_output` or `over_limit`."""
    output: Any = None
    charge: Charge
    latency: timedelta
    briefing: Briefing | None = None
    unseen: dict[str, str] | None = None
    """Why the model was not shown a file, by the file's digest."""


class TurnFailure(Record):
    """The details of a failed model activity."""

    kind: Literal["transient", "final", "overflow", "budget"]
    """With `budget`, no model was asked. If there is a `retry_after`, other turns have yet to be settled."""
    retry_after: timedelta | None = None
    persistent: bool | None = None
    """No outage, so waiting will hardly mend it: a reply that cannot be read is one such."""
    hook_failed: bool | None = None
    """No other model would do better."""
    agent_missing: bool | None = None
    """Its worker does not serve the agent."""
    rejected: bool | None = None
    """It is final, but perhaps only for something that the conversation holds."""
    vague: bool | None = None
    """It reads as an outage, but some servers say the same of input that they cannot take."""
    briefing: Briefing | None = None
    charge: Charge | None = None

    @property
    def is_refusal(self) -> bool:
        return self.kind == "overflow" or bool(self.rejected)


class LiveText(Record):
    """A model activity's heartbeat."""

    step: int
    text: str
