"""What the workflow gives to activities, and what they return."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from .base import Arguments, Record, digest
from .calls import AttemptStatus, Effect, Policy
from .decisions import Decision
from .files import FileRef
from .people import Deciders, person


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
    """The agent has sub-agents."""
    hook_time: timedelta | None = None
    """What a guard or a hook may add to a turn or an attempt."""
    calls_queue: str | None = None
    """Where reviews and effects have room of their own, apart from model turns."""


class Scope(Record):
    """The run on whose behalf an activity works."""

    agent: str
    context: dict[str, Any]
    first_run_id: str
    workflow_id: str | None = None
    """Set only where the activity belongs to another workflow than the run."""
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


class ReviewTask(CallTask):
    edited: bool = False


class Review(Record):
    status: Literal["ask", "waived", "refused"]
    text: str = ""
    """The preview, or the reason for refusing."""
    args: Arguments = Field(default_factory=dict)
    key: str | None = None
    quorum: int = 1
    timeout: timedelta = timedelta(0)
    args_schema: dict[str, Any] | None = None
    deciders: Deciders | None = None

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
    """Those of their decisions that have groups or a signature."""

    def vote_of(self, name: str) -> Decision | None:
        return next((vote for vote in self.votes or () if vote.by == name), None)

    def voters_among(self, deciders: Deciders | None) -> list[str]:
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
    grant: Grant | None = None
    not_after: datetime | None = None
    original_run_id: str
    reset: str | None = None
    """The run ID that the latest reset before this execution made."""
    cleared_reset: str | None = None
    """The reset after which this call was found not to have happened."""
    key_protects_until: datetime | None = None
    """Until then, the system downstream still knows any key that the run sent before a reset."""
    first: bool | None = None
    """No attempt can have begun, so the call may still be held to a stricter declaration."""
    edited: bool | None = None
    gate_confirmed: bool | None = None
    """The gate has just been checked again, by a review."""
    key_marked: bool | None = None
    """The key's holder knows of this attempt."""
    agent: str | None = None
    """The sub-agent that the call was planned to run."""


class ResultTask(CallTask):
    """A result that comes from no attempt, and must be guarded and cut like any other."""

    max_result_chars: int
    text: str = ""
    child: str | None = None
    """The run to ask for it."""


class Report(Record):
    """How an attempt went."""

    status: AttemptStatus
    text: str = ""
    """For the model."""
    detail: str | None = None
    """For the audit record, where that may know more than the model."""
    files: list[FileRef] | None = None
    wait: timedelta | None = None
    """With the status `pending`: how long to wait for the callback."""
    reset: str | None = None
    blocked: str | None = None
    """What the `result` guard gave the user to read, if it blocked the message."""
    tool_ended: bool | None = None
    """The outcome is unknown, but the tool's own code is no longer running."""
    stricter: Policy | None = None
    """The tool's policy now, if the call was refused because it may no longer satisfy the declaration."""
    unproved: list[str] | None = None
    """With `stricter`: the people whose votes lack a signature that the tool's worker trusts."""


class LateReport(Record):
    """The payload of the `late` signal: how an attempt went, after Temporal had given it up."""

    first_run_id: str
    call_id: str
    attempt: int
    args_digest: str
    report: Report
