"""What the workflow gives to activities, and what they return."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field

from . import limits
from .base import Arguments, Record, digest
from .calls import AttemptStatus, Effect, Finding, Halt, Policy
from .decisions import Decision
from .files import FileRef
from .handoffs import StaffTerms
from .keys import HeldKey, KeyChange, KeyOwner, Tree
from .long_texts import Shortened
from .pauses import Pause, PauseSubject
from .people import Approvers, person
from .quotas import Excess, Hold, Holder
from .tenants import tenant_of
from .text import clip
from .undo import Undoing


class AgentSettings(Record):
    """What the workflow needs to know of an agent, loaded for each user message."""

    models: list[str]
    max_steps: int
    max_cost: Decimal | None = None
    deadline: timedelta | None = None
    wrap_up: bool = False
    parallel_calls: bool = True
    notifies: bool = False
    context_budget: int
    model_timeout: timedelta
    model_patience: timedelta
    queue_timeout: timedelta
    halt_on_error: bool | None = None
    prepares: bool | None = None
    """The agent has hooks that run for each user message."""
    delegates: bool | None = None
    """In format 2: the agent has sub-agents."""
    hook_time: timedelta | None = None
    """What a guard or a hook may add to a turn or an attempt."""
    calls_queue: str | None = None
    """Where reviews and effects have room of their own, apart from model turns."""
    trusts_anyone: bool | None = None
    """The worker has no trusted keys, so a decision needs no signature."""
    archives: bool | None = None
    """The worker has a store."""
    guards_messages: bool | None = None
    """Whether one of the hooks that `prepares` stands for is a guard. Format 2 did not say."""
    guards_input: bool | None = None
    """It has a `message` or a `result` guard."""
    staff: StaffTerms | None = None

    @property
    def may_guard_messages(self) -> bool:
        return bool(self.prepares) and self.guards_messages is not False


class Scope(Record):
    """The run on whose behalf an activity works."""

    agent: str
    context: dict[str, Any]
    first_run_id: str
    workflow_id: str | None = None
    """Set only where the activity belongs to another workflow than the run."""
    parent: str | None = None
    """For a sub-agent, the run that handed it its task."""
    above: list[str] | None = None
    """The agents of that run and of those above it."""
    started_by: str | None = None
    prompt: str | None = None
    long_prompt: bool | None = None
    """The prompt is too long to repeat in each task, and must be read by query."""
    files: list[FileRef] | None = None


class CallTask(Record):
    scope: Scope
    call_id: str
    tool: str
    args: Arguments
    key: str | None = None
    salt: str | None = None
    """That of the key, if it has ever been forgotten."""
    saga: str | None = None
    """The name of the saga that opened the call."""
    earlier: dict[str, str] | None = None
    """The whole results of that saga's finished steps, as JSON."""
    undoing: Undoing | None = None
    keeps_result: bool | None = None
    """An undo or a later step will need the result whole."""
    exposed: bool | None = None
    """Untrusted text was read before the call was made."""

    def pause_subject(self, workflow_id: str, *, acts: bool) -> PauseSubject:
        agents = [self.scope.agent, *(self.scope.above or ())]
        tools = [self.tool, *([self.saga] if self.saga and not self.undoing else [])]
        return PauseSubject(tenant=tenant_of(workflow_id), agents=agents, tools=tools, acts=acts)


class ReviewTask(CallTask):
    edited: bool = False
    again: bool = False
    """People have approved it, perhaps before a deploy, so its arguments are validated again."""
    over: Excess | None = None
    """Set to ask that limit's `over` in place of the tool's own gate."""


class EditTask(ReviewTask):
    """The review of an edit, with what a client needs to predict how the run will judge that edit."""

    asked_at: datetime | None = None
    requests_so_far: int = 0


class Review(Record):
    status: Literal["ask", "waived", "refused"]
    text: str = ""
    """The preview, or the reason for refusing."""
    args: Arguments = Field(default_factory=dict)
    key: str | None = None
    quorum: int = 1
    timeout: timedelta = timedelta(0)
    args_schema: dict[str, Any] | None = None
    deciders: Approvers | None = None
    when_failed: bool | None = None
    """`when` or `safe_if` raised, and so could not waive the review."""
    blocked: str | None = None
    """What the `result` guard gave the user to read, if it blocked the refusal."""
    halt: Halt | None = None
    """For an edit in a sub-agent: set if a run above it has halted."""
    over: Excess | None = None
    """The task's, with the amount of these arguments."""
    unsafe: bool | None = None
    """It follows untrusted text, and `safe_if` does not clear it."""

    @property
    def digest(self) -> str:
        """Names what a reviewer is shown."""
        return digest(self.args, self.text, self.quorum, *(self.deciders.groups if self.deciders else ()))[
            :32
        ]


class Grant(Record):
    """Permission to run a gated call, with exactly the arguments that have this digest."""

    args_digest: str
    by: list[str]
    """Empty if `when` waived the review."""
    votes: list[Decision] | None = None
    """Their decisions. Format 2 kept only those with groups or a signature."""
    preview_digest: str | None = None
    schema_digest: str | None = None
    when_failed: bool | None = None
    """People were asked although `when` raised, so its raising again is no change."""

    def is_for(self, review: Review) -> bool:
        """Whether the review shows what these people saw."""
        same_call = (self.args_digest, self.preview_digest) == (digest(review.args), digest(review.text))
        return same_call and self.schema_digest in (None, digest(review.args_schema))

    def covers(self, review: Review) -> bool:
        """Whether it is still permission for the call, now that the gate gives this review."""
        if review.status != "ask":
            return review.status == "waived"
        return self.is_for(review) and len(self.voters_among(review.deciders)) >= review.quorum

    def awaits_answer(self, review: Review) -> bool:
        """A `when` that raises might have refused the call, so the call is held until it answers."""
        return bool(review.when_failed and self.by and not self.when_failed)

    def vote_of(self, name: str) -> Decision | None:
        return next((vote for vote in self.votes or () if vote.by == name), None)

    def voters_among(self, deciders: Approvers | None) -> list[str]:
        """Each person once. Any escalation is taken to have been reached."""
        return [
            name
            for name in {person(name): name for name in self.by}.values()
            if not (
                deciders and deciders.why_not(name, ((vote := self.vote_of(name)) and vote.groups) or None)
            )
        ]


class ToolTask(CallTask):
    """An attempt at a call, or the question whether one happened."""

    effect: Effect
    timeout: timedelta
    attempt: int
    max_result_chars: int
    max_kept_chars: int | None = None
    """How much of a longer result history may hold, if no store does."""
    grant: Grant | None = None
    not_after: datetime | None = None
    run_id: str | None = None
    """The execution that wrote this task. A reset copies the task into another. Formats 1 and 2 lack it."""
    started_at: datetime | None = None
    """Tells this attempt from one with the same number that a reset has undone."""
    record_id: str | None = None
    """The call's place in the archive, if it has one."""
    first: bool | None = None
    """No attempt can have begun, so the call may still be held to a stricter declaration."""
    edited: bool | None = None
    gate_confirmed: bool | None = None
    """The gate has just been checked again, by a review."""
    agent: str | None = None
    """The sub-agent that the call was planned to run."""
    steps: list[str] | None = None
    """The steps that it was planned with, if it is a saga."""
    claimant: KeyOwner | None = None
    """The call as its key's lock knows it."""
    holds: list[Hold] | None = None
    limit_rules: str | None = None
    """A digest of the limits in which that room was reserved."""


class ResultTask(CallTask):
    """A result that comes from no attempt, and must be guarded and cut like any other."""

    max_result_chars: int
    max_kept_chars: int | None = None
    text: str = ""
    child: str | None = None
    """The run to ask for it."""


class KeyTask(Record):
    """A change to the lock of a key."""

    tool: str
    key: str
    change: KeyChange
    reader: ResultTask | None = None
    """The call, for guarding and cutting a result that the lock gives. Format 2 did not name it."""
    tree: Tree | None = None
    """Set in a tree that began in format 2."""
    instead_of: str | None = None
    """For an edit: the call's present key, which it gives up if the edit stands."""
    settled: dict[str, Finding] | None = None
    """What this call has learned of attempts that it inherited, by the IDs of their audit records."""


class LimitTask(CallTask):
    holder: Holder
    holds: list[Hold]
    """What the call has reserved so far, which it gives up if it no longer needs it."""


class LimitAnswer(Record):
    holds: list[Hold]
    rules: str | None = None
    refusal: str | None = None
    blocked: str | None = None


class KeyHandover(Record):
    """Keys that a run of format 1 or 2 held by itself, for their locks to take over."""

    keys: list[HeldKey]


class Report(Shortened):
    """How an attempt went."""

    status: AttemptStatus
    text: str = ""
    """For the model."""
    detail: str | None = None
    """For the audit record, where that may know more than the model."""
    raw: str | None = None
    """The result as JSON, whole and unguarded, if the task asked for that."""
    files: list[FileRef] | None = None
    wait: Annotated[timedelta, Field(le=timedelta(days=36_500))] | None = None
    """With the status `pending`: how long to wait for the callback."""
    reset: str | None = None
    """In formats 1 and 2: the run ID that the latest reset made."""
    halt: Halt | None = None
    """Set if it did not begin because a run above this one has halted."""
    paused: Pause | None = None
    """Set if it did not begin because of this."""
    postponed: bool | None = None
    """It did not begin because Temporal, or a run that it had to ask, did not answer."""
    recount: bool | None = None
    """With `stricter`: the tool's limits are not those in which the call has room."""
    blocked: str | None = None
    """What the `result` guard gave the user to read, if it blocked the message."""
    tool_ended: bool | None = None
    """The outcome is unknown, but the tool's own code is no longer running."""
    stricter: Policy | None = None
    """The tool's policy now, if the call was refused because it may no longer satisfy the declaration."""
    unproved: list[str] | None = None
    """With `stricter`: the people whose votes lack a signature that the tool's worker trusts."""
    revoked: list[str] | None = None
    """With `stricter`: the approvers who have been revoked."""


class LateReport(Record):
    """The payload of the `late` signal: how an attempt went, after Temporal had given it up."""

    first_run_id: str
    call_id: str
    attempt: int
    started_at: AwareDatetime | None = None
    args_digest: str
    report: Report

    def finding(self) -> Finding:
        known = "happened" if self.report.status == "ok" else "not_happened"
        return Finding.model_validate(
            {
                "status": "unknown" if self.report.status in ("pending", "unknown") else known,
                "text": clip(self.report.text, limits.NOTE_CHARS),
                "attempt": self.attempt,
            }
        )

    def is_about(self, args: Arguments | None) -> bool:
        return self.args_digest == digest(args)
