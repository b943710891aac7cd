"""All that a run remembers. Continue-as-new carries this one record, so it cannot forget a part."""

from datetime import datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Any, Literal

import zstandard
from pydantic import Field

from .base import Record
from .callbacks import Completion, Wait
from .calls import Call, Policy
from .children import Account, ChildNews, Parent
from .decisions import Decision, Edit, Request, Verdict
from .files import FileRef
from .keys import Claimant, Tree
from .messages import Message
from .people import Deciders
from .runs import Receipt, Result, Say, SpendSheet
from .tasks import AgentSettings, Grant, LateReport, Review
from .turns import Briefing, Choices


class Stage(StrEnum):
    """The named states of a call; `workflows/calls/machine` moves between them."""

    PLANNED = "planned"
    SHARING = "sharing"
    CLAIMING = "claiming"
    REVIEWING = "reviewing"
    AWAITING_APPROVAL = "awaiting_approval"
    REVIEWING_EDIT = "reviewing_edit"
    CLAIMING_EDIT = "claiming_edit"
    READY = "ready"
    MARKING = "marking"
    RUNNING = "running"
    AWAITING_CALLBACK = "awaiting_callback"
    ACCEPTING = "accepting"
    DELEGATED = "delegated"
    ACCOUNTING = "accounting"
    RECONCILING = "reconciling"
    SETTLING = "settling"
    IN_DOUBT = "in_doubt"
    WAITING_OUT = "waiting_out"
    RELEASING = "releasing"
    DONE = "done"


class OpenCall(Record):
    """A call of the current turn. Only its machine writes to it."""

    record: Call
    policy: Policy | None = None
    key: str | None = None
    stage: Stage = Stage.PLANNED
    entered_at: datetime
    wake_at: datetime | None = None
    request: Request | None = None
    undecided: list[Decision] = Field(default_factory=list)
    """An edit under review, then the decisions that arrived behind it."""
    grant: Grant | None = None
    quorum: int = 1
    deciders: Deciders | None = None
    asked_at: datetime | None = None
    """Escalations count from then. An edit does not move it."""
    preview: str = ""
    edited: bool = False
    tries: int = 0
    first_try_at: datetime | None = None
    unknown_since: datetime | None = None
    """When the latest attempt that may have had its effect was lost."""
    reset: str | None = None
    cleared_reset: str | None = None
    cleared_at: datetime | None = None
    """When the question was put whose answer was that the call had not happened."""
    lost: list[int] | None = None
    """The numbers of the attempts whose outcome is unknown."""
    may_land_until: datetime | None = None
    late: LateReport | None = None
    """A late report that has yet to be acted on."""
    gate_confirmed: bool | None = None
    edit: Edit | None = None
    edit_review: Review | None = None
    """The review of an edit whose key is being claimed."""
    holding: Literal["claimed", "marked"] | None = None
    """What the holder of a remembered key has granted to this call."""
    inherited: Claimant | None = None
    """Another run's call, whose attempt with this key has no known outcome."""
    cleared_claimant: str | None = None
    """The ID of such a call, once its attempt was found not to have happened."""
    key_tree: Tree | None = None
    """Set if its key is held only among the runs of a tree."""

    wait: Wait | None = None
    """The latest wait for a callback, even if that is over."""
    completion: Completion | None = None
    """One that has yet to be acted on."""

    allowance: Decimal | None = None
    """The child's share of `max_cost`."""
    news: ChildNews | None = None
    account: Account | None = None


class Ruling(Record):
    """What was taken to be the outcome of a lost attempt, which its late report may contradict."""

    happened: bool
    words: str
    waited: bool | None = None
    """The call waited for a callback, which may yet come."""


class Claim(Record):
    """The call that holds a key."""

    call_id: str
    args_digest: str
    result: str | None = None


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


class State(Record):
    agent: str
    context: dict[str, Any] = Field(default_factory=dict)
    max_cost: Decimal | None = None
    parent: Parent | None = None
    acted: list[str] | None = None
    """In a child: a line for each effect, for its parent."""
    idle_timeout: timedelta | None = None
    """Set for a chat."""
    idle_since: datetime | None = None
    closing: bool = False
    reset: str | None = None
    """The run ID that the latest reset before this execution made."""
    reset_at: datetime | None = None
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
    queue: list[Say] = Field(default_factory=list)
    receipts: dict[str, Receipt] = Field(default_factory=dict)
    exchange: Exchange | None = None
    calls: list[OpenCall] = Field(default_factory=list)
    claims: dict[str, Claim] = Field(default_factory=dict)
    verdicts: dict[str, Verdict] = Field(default_factory=dict)
    settled: dict[str, str] = Field(default_factory=dict)
    """How recent requests ended, for whoever comes too late."""
    rulings: dict[str, Ruling] | None = None
    """On recent lost attempts, by call ID and number."""
    spend: SpendSheet = Field(default_factory=SpendSheet)

    def pack(self) -> bytes:
        """A transcript can be larger than a payload. zlib is slow enough to look like a deadlock."""
        return zstandard.compress(self.to_json())

    @classmethod
    def unpack(cls, packed: bytes) -> "State":
        return cls.model_validate_json(zstandard.decompress(packed))
