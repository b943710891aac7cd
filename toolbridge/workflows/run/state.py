"""All that a run remembers. Continue-as-new carries this one record, so it cannot forget a part."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, Self

import zstandard
from pydantic import Field
from pydantic_core import from_json

from toolbridge.records.base import Packable, Record
from toolbridge.records.children import Parent
from toolbridge.records.decisions import Verdict
from toolbridge.records.files import FileRef
from toolbridge.records.handoffs import StaffAct, Takeover
from toolbridge.records.long_texts import LongText
from toolbridge.records.messages import Cursor, Message
from toolbridge.records.runs import Cancelling, ChatMessage, HistoryMessage, Receipt, Result
from toolbridge.records.tasks import AgentSettings
from toolbridge.records.turns import Briefing, Choices, Prepared
from toolbridge.records.undo import UndoOrder
from toolbridge.records.untrusted import Exposure
from toolbridge.records.usage import SpendSheet
from toolbridge.workflows import compat
from toolbridge.workflows.calls.machine import OpenCall
from toolbridge.workflows.calls.verdict import Resolution
from toolbridge.workflows.released.records import Released


class Awaiting(Record):
    """A message that waits for staff, and that a later one has followed. The same answer will end both."""

    message_id: str
    first_event: int
    result: Result


class Exchange(Record):
    """The work on one user message."""

    message_id: str
    prompt: str
    settings: AgentSettings
    deadline: datetime | None = None
    model: int = 0
    repairs: int = 0
    result: Result = Field(default_factory=Result)
    result_bytes: int = 0
    choices: Choices | None = None
    blocked: bool | None = None
    """A guard has ended the work on this message."""
    began_at: datetime | None = None
    out_of_budget: bool | None = None
    inert: bool | None = None
    """The model has asked for no effect so far."""
    reads_only: bool | None = None
    """It replaces a message whose effects must not be repeated."""
    unprepared: bool | None = None
    """`settings` and `choices` are those of an agent that no longer has the run."""
    handed_at: int | None = None
    """How many of its steps came before the latest transfer."""
    excused_steps: int | None = None
    """Those from before staff had the chat, which do not count toward `max_steps`."""
    earlier: list[Awaiting] | None = None

    @property
    def is_out_of_steps(self) -> bool:
        return self.result.steps - (self.excused_steps or 0) >= self.settings.max_steps

    def count_time_from(self, start: datetime) -> None:
        self.deadline = start + self.settings.deadline if self.settings.deadline else None

    def adopt(self, settings: AgentSettings, prepared: Prepared) -> None:
        settings.models = prepared.models or settings.models
        settings.model_timeout = prepared.model_timeout or settings.model_timeout
        self.settings, self.choices = settings, prepared.choices


class Handed(Record):
    """The latest transfer between agents."""

    agent: str
    at_step: int
    steps: dict[str, int]
    """How many each agent had made by then."""


class Unguarded(Record):
    """The part of the conversation that the agent's guards must see before its model does."""

    after: Cursor = Field(default_factory=Cursor)
    staff_only: bool = False


class Staff(Record):
    takeover: Takeover | None = None
    settings: AgentSettings | None = None
    """The agent's, as of when the takeover began."""
    unjudged: list[StaffAct] = Field(default_factory=list)
    term: int = 0
    """How often the chat has gone to a person or left one."""
    acts: int = 0
    said: dict[str, str] = Field(default_factory=dict)
    """A digest of each recent message that had an ID."""


class State(Packable):
    format: Literal[3] | None = None
    """`None` while the execution replays what a release of format 1 or 2 did."""
    agent: str
    """The one that it was started with, by which callers know it."""
    handed: Handed | None = None
    staff: Staff | None = None
    unguarded_part: Unguarded | None = None
    started_by: str | None = None
    context: dict[str, Any] = Field(default_factory=dict)
    max_cost: Decimal | None = None
    parent: Parent | None = None
    undo: UndoOrder | None = None
    """What the run is for, if it asks no model."""
    undone: dict[str, str | None] | None = None
    """What staff have undone since, by the run that did it, until the model has been told."""
    acted: list[str] | None = None
    """In a child: a line for each effect, for its parent."""
    told_bytes: int = 0
    """In a child: how much its updates have added to its parent's history."""
    idle_timeout: timedelta | None = None
    """Set for a chat."""
    idle_since: datetime | None = None
    closing: bool = False
    cancelling: Cancelling | None = None
    reset_at: datetime | None = None
    """When the run noticed its latest reset."""
    branched_at: datetime | None = None
    """Nothing that a reset has undone is older than this."""
    step: int = 0
    events: int = 0
    asked_at: int = 0
    messages: list[Message] = Field(default_factory=list)
    instructions: str | None = None
    """The latest text of the `instructions` hook."""
    briefing: Briefing | None = None
    files: list[FileRef] | None = None
    """The latest that messages and results had, for tools and reviewers."""
    effects: list[str] = Field(default_factory=list)
    """A line for each effect or decision whose turn compaction removed."""
    summary: str | None = None
    """Of the turns that compaction removed."""
    summarise_above: int | None = None
    """After a summary has failed: the conversation's size at which to try again."""
    long_texts: list[LongText] | None = None
    """The results and files that the model may read on in, the oldest first."""
    untrusted: Exposure | None = None
    """Set for good once the conversation has read untrusted text."""
    most_files: dict[str, int] | None = None
    """How many files a model has been found to take at once."""
    unseeded: list[HistoryMessage] | None = None
    """The chat's `history`, until its guards have passed it."""
    title: str | None = None
    unguarded: bool | None = None
    """The agent had no `message` guard at the latest message."""
    queue: list[ChatMessage] = Field(default_factory=list)
    receipts: dict[str, Receipt] = Field(default_factory=dict)
    exchange: Exchange | None = None
    calls: list[OpenCall] = Field(default_factory=list)
    verdicts: dict[str, Verdict] = Field(default_factory=dict)
    settled: dict[str, str] = Field(default_factory=dict)
    """How recent requests ended, for whoever comes too late."""
    resolutions: dict[str, Resolution] = Field(default_factory=dict)
    """On recent lost attempts, by call ID and number."""
    spend: SpendSheet = Field(default_factory=SpendSheet)
    released: Released = Field(default_factory=Released)

    @property
    def active_agent(self) -> str:
        return self.handed.agent if self.handed else self.agent

    @property
    def handed_to(self) -> str | None:
        return None if self.active_agent == self.agent else self.active_agent

    @property
    def own_steps(self) -> int:
        """Those that the active agent has made."""
        handed = self.handed
        return handed.steps.get(handed.agent, 0) + self.step - handed.at_step if handed else self.step

    @property
    def takeover(self) -> Takeover | None:
        return self.staff.takeover if self.staff else None

    @property
    def has_calls(self) -> bool:
        return bool(self.calls or self.released.calls)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls.model_validate(compat.state_fields(from_json(zstandard.decompress(packed))))
