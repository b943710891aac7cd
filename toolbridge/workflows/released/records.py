"""How formats 1 and 2 stored a turn's calls and a run's keys, and the inputs of their call machine."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Literal

from pydantic import Field

from toolbridge.records.base import Record
from toolbridge.records.callbacks import Completion, Wait
from toolbridge.records.calls import Call, Outcome, Policy
from toolbridge.records.children import SubagentResult, SubagentUpdate
from toolbridge.records.decisions import Decision, Edit, Request
from toolbridge.records.keys import HeldKey, KeyOwner, Tree
from toolbridge.records.people import Approvers
from toolbridge.records.tasks import Grant, LateReport, Review


class Stage(StrEnum):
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
    deciders: Approvers | None = None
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
    inherited: KeyOwner | None = None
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
    news: SubagentUpdate | None = None
    account: SubagentResult | None = None


class Claim(Record):
    """The call that holds a key."""

    call_id: str
    args_digest: str
    result: str | None = None


class Released(Record):
    """What is left of formats 1 and 2 in a run's state. It is empty in a run that began later."""

    calls: list[OpenCall] = Field(default_factory=list)
    claims: dict[str, Claim] = Field(default_factory=dict)
    """The keys that the run held by itself."""
    reset: str | None = None
    """The run ID that the latest reset before this execution made."""
    keys_to_hand_over: list[HeldKey] = Field(default_factory=list)
    """After conversion: those keys, until their locks have them."""
    tree: Tree | None = None
    """After conversion: the tree whose own locks may still hold some of its keys."""


@dataclass(frozen=True)
class Tick:
    pass


@dataclass(frozen=True)
class NotRun:
    why: str
    outcome: Outcome


@dataclass(frozen=True)
class Postponed:
    why: str


@dataclass(frozen=True)
class ChildEnded:
    pass
