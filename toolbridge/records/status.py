"""What a reader is told of a run, and of a decision on it. None of this is stored."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from pydantic import (
    Field,
    computed_field,
)

from .base import Record
from .callbacks import Wait
from .decisions import Decision, Request
from .handoffs import Takeover
from .pauses import Pause
from .people import barred
from .runs import ChatMessage, Result, Stopped
from .tenants import tenant_of
from .usage import Spend


class RecentMessage(Record):
    role: Literal["user", "assistant"]
    text: str


class Progress(Record):
    steps: int = 0
    spend: Spend = Spend()
    own_spend: Spend = Spend()
    subagents: dict[str, Spend] = Field(default_factory=dict)
    """Those at work, each with the part of `spend` that it has reported."""
    asked_at: int = 0
    """The event with which the latest user message began."""
    record: Result = Field(default_factory=Result)
    """The work so far on a message that has no answer."""
    context: dict[str, Any] | None = None
    events: tuple[int, int] | None = None
    """Where this execution's events begin, and the `seq` of the next one."""
    conversation: list[RecentMessage] = Field(default_factory=list)
    queued: list[ChatMessage] = Field(default_factory=list)
    unguarded: bool = False
    """The agent is known to have no `message` guard, so a message that is still unread can be shown."""
    closing: bool = False
    deadline: datetime | None = None
    open_sagas: list[str] = Field(default_factory=list)


class Backlog(Record):
    """What a run has been sent and has not acted on. If it has ended, it never will."""

    decisions: list[Decision] = Field(default_factory=list)
    """In the order in which a worker will judge them."""
    messages: list[ChatMessage] = Field(default_factory=list)
    closing: bool = False
    cancelled_by: str | None = None


RunState = Literal["running", "waiting", "completed", "failed", "cancelled", "terminated"]


class Summary(Record):
    """A run as a list shows it."""

    id: str
    agent: str
    title: str
    chat: bool
    state: RunState
    stopped: Stopped | None = None
    """For an open chat, it is set only while the latest message has ended without an answer."""
    handed_to: str | None = None
    """The agent that has it now, if that is not `agent`."""
    takeover: Takeover | None = None
    """Set while a person has the chat, or it waits for one."""
    started_at: datetime
    started_by: str | None = None
    parent: str | None = None
    """Set for a sub-agent's run."""
    waits: list[Wait] = Field(default_factory=list)
    """Its calls that wait for a callback."""
    closed_at: datetime | None = None
    spend: Spend = Spend()
    """With its sub-agents', as of the last time that the run waited, answered or ended."""
    own_spend: Spend = Spend()
    """Without them. A sum of this over runs counts each turn once."""
    partial: bool = False
    """The run may have spent more than `spend`: it is at work, or was stopped before it could say."""
    context: dict[str, Any] | None = None
    """Without the names that begin with `_`."""
    unreadable: str | None = None
    """Why this process cannot read the run, if it cannot. Then `title`, `chat` and `spend` are unknown."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tenant(self) -> str | None:
        return tenant_of(self.id)


class Status(Summary):
    """A run as it is now."""

    steps: int = 0
    subagents: dict[str, Spend] = Field(default_factory=dict)
    """The IDs of those at work, each with its part of `spend`."""
    requests: list[Request] = Field(default_factory=list)
    conversation: list[RecentMessage] = Field(default_factory=list)
    """Its latest few messages."""
    backlog: Backlog = Field(default_factory=Backlog)
    half_done: list[str] = Field(default_factory=list)
    """The sagas that it was terminated in the middle of, by call ID. `undo` takes one back."""
    deadline: datetime | None = None
    pauses: list[Pause] = Field(default_factory=list)
    """Those that would hold the call of one of its requests."""


class Preview(Record):
    """What an edit would make of a request."""

    args: dict[str, Any]
    text: str
    quorum: int
    seen: str
    """Give it to `approve`, which then commits this preview or nothing."""
    groups: list[str] | None = None
    """Those that may decide these values now."""
    excluded: str | None = None
    """The run's starter, if they may not."""
    paused: bool = False

    def why_not(self, by: str, groups: Iterable[str] | None = None) -> str | None:
        why = barred(by, groups or (), self.groups or (), self.excluded)
        return why and f"You cannot approve these values. {why}"


class FollowUp(Record):
    """What has come of a decision, or of a cancellation, so far."""

    status: Literal["unconfirmed", "under_way", "in_doubt", "done", "failed"]
    """`failed`: the decision was refused, or the call that it approved had no effect."""
    message: str
