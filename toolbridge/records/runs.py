"""What goes into a run, and what comes out."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    computed_field,
    model_validator,
)

from . import limits
from .base import Record, digest
from .callbacks import Wait
from .calls import Call
from .children import Parent
from .decisions import Note, Request
from .files import FileRef, Files
from .messages import unfenced
from .names import AGENT_NAME
from .people import Name
from .text import clip, public, well_formed
from .undo import UndoOrder
from .usage import Spend, Usage

Stopped = Literal[
    "done",
    "max_steps",
    "max_cost",
    "budget",
    "deadline",
    "refused",
    "truncated",
    "invalid_output",
    "empty",
    "blocked",
    "interrupted",
    "failed",
]
Ending = Literal[Stopped, "cancelled"]
M = TypeVar("M", bound=BaseModel)
IDLE_TIMEOUT = timedelta(hours=24)
OTHER_CHAT = "This ID belongs to a chat with another agent or context."


def _checked_agent(name: str) -> str:
    if not re.fullmatch(AGENT_NAME, name):
        raise ValueError("A name has up to 100 letters, digits, dots, dashes and underscores, and no spaces.")
    return name


def _checked_prompt(text: str) -> str:
    if not text.strip():
        raise ValueError("The prompt is empty.")
    return limits.require_text("prompt", text, limits.PROMPT_BYTES)


def _checked_context(context: dict[str, Any]) -> dict[str, Any]:
    limits.require_plain_json("context", context, limits.CONTEXT_BYTES)
    return context


Prompt = Annotated[str, AfterValidator(_checked_prompt)]


RunPriority = Literal["live", "batch"]


class HistoryMessage(Record):
    """A message of an earlier conversation."""

    model_config = ConfigDict(extra="forbid")

    role: Literal["user", "assistant"]
    content: Annotated[
        str, BeforeValidator(lambda text: well_formed(text) if isinstance(text, str) else text)
    ]


def _checked_history(history: list[HistoryMessage]) -> list[HistoryMessage]:
    limits.require_size("history", sum(len(said.to_json()) for said in history), limits.HISTORY_BYTES)
    return [said for said in history if said.content.strip()]  # vendors refuse an empty message


class Start(Record):
    """The workflow's input. With no prompt, the run is a chat."""

    model_config = ConfigDict(extra="forbid")

    format: Literal[3] | None = None
    """A run that is started without it moves up to today's format in its first workflow task."""
    agent: Annotated[str, AfterValidator(_checked_agent)]
    by: Name | None = None
    """Who starts it."""
    prompt: Prompt | None = None
    context: Annotated[dict[str, Any], AfterValidator(_checked_context)] = Field(default_factory=dict)
    idle_timeout: Annotated[timedelta, Field(gt=timedelta(0), le=timedelta(days=3650))] | None = None
    max_cost: Annotated[Decimal, Field(gt=0, allow_inf_nan=False)] | None = None
    history: Annotated[list[HistoryMessage], AfterValidator(_checked_history)] | None = None
    files: Files | None = None
    priority: RunPriority | None = None
    """Only a note: Temporal's own priority of the workflow is what counts."""
    parent: Parent | None = None
    undo: UndoOrder | None = None
    """Set for a run that only undoes a call of another, and asks no model."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.prompt is None) == (self.idle_timeout is None):
            raise ValueError("A run needs a `prompt`, and a chat an `idle_timeout`.")
        return self


class ChatMessage(Record):
    """The payload of the `say` signal: one message to a chat."""

    id: Name
    text: Prompt
    agent: str | None = None
    context_digest: str | None = None
    """With `agent`, what the sender believes the chat to be. A mismatch is refused."""
    interrupt: StrictBool | None = None
    """The messages before it are to stop."""
    files: Files | None = None
    replaces: Name | None = None
    """An earlier message that is to be answered again, perhaps with other words. No effect is repeated."""
    origin: Name | None = None
    """Names the sender's request, so that it can tell a retry from a wish for another answer."""
    preview: str | None = None
    """Set by the chat: the start of the text as the guard left it, for people to read while it is queued."""

    @property
    def digest(self) -> str:
        return message_digest(self.text, [file.digest for file in self.files or ()])


def message_digest(text: str, file_digests: list[str]) -> str:
    return digest(text, *file_digests)[:16]


def title_of(first_message: str) -> str:
    return clip(" ".join(first_message[:1000].split()), 160)


class About(Record):
    """The memo that names a run in lists."""

    agent: str
    title: str = ""
    """Only in formats 1 and 2. A run now writes its own, once its guard has passed the first message."""
    chat: bool
    fingerprint: str
    context: dict[str, Any] | None = None
    by: str | None = None
    """Who started it."""
    parent: str | None = None

    @classmethod
    def of(cls, start: Start) -> "About":
        # These count only when they are set, so that the fingerprints of stored runs still match.
        added = [str(start.max_cost.normalize())] if start.max_cost else []
        added += [file.digest for file in start.files or ()]
        return cls(
            agent=start.agent,
            chat=start.prompt is None,
            fingerprint=digest(start.agent, start.prompt, start.context, *added),
            context=public(start.context),
            by=start.by,
            parent=start.parent.workflow_id if start.parent else None,
        )


class Result(Record):
    """The answer to one user message, with its record."""

    text: str = ""
    output: Any = None
    """The validated answer as JSON, if the agent declares `output`."""
    stopped: Stopped | None = None
    """`None` only in the record of a run that has not ended well: one that is open, failed or cancelled."""
    failure: str | None = None
    """Why a chat's message failed, if `stopped` is `failed`. The chat is still open."""
    steps: int = 0
    errors: int = 0
    calls: list[Call] = Field(default_factory=list)
    calls_omitted: bool = False
    """The calls were too large for Temporal's result. The client reads them from the run and clears this."""
    compacted: bool = False
    """Part of the conversation was removed from the model's view."""
    warnings: list[str] | None = None
    """What the model could not be given, such as a file that was not read, and why."""
    spend: Spend = Spend()
    handed_to: str | None = None
    """The agent that had the run in the end, if that is not the first."""
    staff: str | None = None
    """The person who answered, if no agent did."""
    files: list[FileRef] | None = None
    """Those that the person sent."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def usage(self) -> Usage:
        return self.spend.usage

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost(self) -> Decimal | None:
        """USD, or `None` if any turn is unpriced."""
        return self.spend.cost

    def output_as(self, kind: type[M]) -> M:
        """The answer as the agent's `output` model."""
        if self.output is None:
            raise ValueError(
                f"There is no output: the agent declares none, or it stopped as {self.stopped!r}."
            )
        # From what the model wrote, since a dump with aliases or computed fields may not validate again.
        return kind.model_validate_json(unfenced(self.text))


class OpenRequests(Record):
    """What a run waits for."""

    requests: list[Request] = Field(default_factory=list)
    complete: bool = True
    """False if there was no room for them all."""
    waits: list[Wait] | None = None


class Cancelling(Record):
    """The payload of the `cancelling` signal, which says who is about to cancel the run, and why."""

    by: Name | None = None
    reason: Note | None = None


class Title(Record):
    """The memo that names a run by its first message."""

    text: str


class QueueLoad(Record):
    """The memo that tells a sender, with no worker's help, whether a chat has room for a message."""

    messages: int = 0
    bytes: int = 0
    closing: bool = False

    def plus(self, messages: list[ChatMessage]) -> "QueueLoad":
        size = self.bytes + sum(len(message.text.encode()) for message in messages)
        return QueueLoad(messages=self.messages + len(messages), bytes=size, closing=self.closing)

    def refusal(self, message: ChatMessage) -> str | None:
        after = self.plus([message])
        if self.closing:
            return "The chat is closed."
        if after.messages > limits.QUEUED_MESSAGES:
            return f"The limit of {limits.QUEUED_MESSAGES} queued messages is reached."
        if after.bytes > limits.QUEUED_BYTES:
            return f"The limit of {limits.QUEUED_BYTES:,} bytes of queued messages is reached."
        return None


class Receipt(Record):
    """What a chat has made of a message."""

    digest: str
    refusal: str | None = None
    first_event: int | None = None
    last_event: int | None = None
    run_id: str | None = None
    """The execution that answered it."""
    origin: str | None = None
    inert: bool | None = None
    """The model asked for no effect in answering it."""
