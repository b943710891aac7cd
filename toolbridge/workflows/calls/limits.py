"""The limits machine: a call reserves room before people are asked, and commits or releases it at its end."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field
from temporalio import workflow
from temporalio.exceptions import ActivityError

from toolbridge.records import names
from toolbridge.records.base import Record, digest
from toolbridge.records.calls import Policy
from toolbridge.records.quotas import Excess, Hold, Holder, QuotaChange, QuotaChanges, Standing
from toolbridge.records.tasks import LimitAnswer, LimitTask
from toolbridge.workflows import activities

from .stages import Executor, Rule, Stage
from .verdict import Verdict

if TYPE_CHECKING:
    from .machine import CallMachine


class LimitState(Record):
    holds: list[Hold] = Field(default_factory=list)
    counted: str | None = None
    """A digest of the arguments that the room is for."""
    rules: str | None = None
    """A digest of the limits that the tool had then."""
    allowed: list[str] = Field(default_factory=list)
    """A digest of each excess that people have allowed."""
    settled: bool = False


@dataclass(frozen=True)
class Outdated:
    """Room that was granted before a reset. The undone part may have given it back since."""

    holds: list[Hold]


@dataclass(frozen=True)
class Settled:
    pass


def needs_room(call: CallMachine) -> bool:
    return bool(call.policy.limited) and call.state.room.counted != digest(call.record.arguments)


def count_again(call: CallMachine, declared: Policy) -> None:
    """A deploy has changed the tool's limits since they were reserved."""
    call.state.policy = call.policy.model_copy(update={"limited": declared.limited})
    call.state.room.counted = None
    call.hand_back(not_before=call.now() + timedelta(seconds=2))  # in case two workers disagree


def excess_to_allow(call: CallMachine) -> Excess | None:
    excesses = (hold.excess for hold in call.state.room.holds if hold.excess)
    return next((each for each in excesses if _token(call, each) not in call.state.room.allowed), None)


def allow(call: CallMachine, excess: Excess) -> None:
    room = call.state.room
    room.allowed.append(_token(call, excess))
    if excess_to_allow(call):  # its amount may have changed since the room was reserved
        room.counted = None


def _token(call: CallMachine, excess: Excess) -> str:
    return digest(excess.limit, call.record.arguments, str(excess.amount.normalize()))


def must_settle(call: CallMachine) -> bool:
    return bool(call.state.room.holds) and not call.state.room.settled


def standing(call: CallMachine, *, has_closed: bool) -> Standing:
    if call.stage is not Stage.DONE and not has_closed:
        return "open"
    return "clear" if call.verdict is Verdict.CLEAR else "acted"


def holder_of(call: CallMachine) -> Holder:
    return Holder(
        workflow_id=call.journal.workflow_id,
        run_id=workflow.info().run_id,
        first_run_id=call.journal.first_run_id,
        call_id=call.record.id,
    )


def _answered(call: CallMachine, answer: LimitAnswer) -> None:
    state = call.state.room
    state.holds, state.rules = answer.holds, answer.rules
    call.journal.heed_guard(answer.blocked)
    if answer.refusal:
        return call.give_up("error", answer.refusal)
    state.counted = digest(call.record.arguments)
    return call.hand_back()


def _outdated(call: CallMachine, answer: Outdated) -> None:
    call.state.room.holds = answer.holds
    call.hand_back()


def _settled(call: CallMachine, _: Settled) -> None:
    call.state.room.settled = True
    call.wind_up()


class _LockExecutor(Executor):
    def reach_locks(self, name: str, task: object, what: str, **options: Any) -> asyncio.Future[Any]:
        return self.start_activity(
            name,
            task,
            f"Limits ({what}): {self.call.record.title}",
            start_to_close_timeout=timedelta(minutes=2) + self.call.policy.timeout,
            retry_policy=activities.LOCK_RETRIES,
            **options,
        )


class ReserveExecutor(_LockExecutor):
    def start(self) -> asyncio.Future[Any]:
        call, self._reset_at = self.call, self.journal.state.reset_at
        task = LimitTask(
            **self.about, args=call.record.arguments, holder=holder_of(call), holds=call.state.room.holds
        )
        return self.reach_locks(names.RESERVE, task, "reserve", result_type=LimitAnswer)

    def result_of(self, returned: LimitAnswer) -> object:
        return returned if self._reset_at == self.journal.state.reset_at else Outdated(returned.holds)

    def failed(self, error: ActivityError) -> object:
        """What it may have reserved is freed by the lock, which asks this run."""
        self.call.note(f"A limit's lock did not answer. {activities.why(error)}")
        refusal = "Not run: its limits could not be checked. Try later."
        return LimitAnswer(holds=self.call.state.room.holds, refusal=refusal)


class SettleExecutor(_LockExecutor):
    def start(self) -> asyncio.Future[Any]:
        call = self.call
        action: Literal["commit", "landed", "release"] = "landed"
        if call.verdict is Verdict.CLEAR:
            action = "release"
        elif any((attempt.origin, attempt.state) == ("own", "happened") for attempt in call.attempts):
            action = "commit"
        for hold in call.state.room.holds:
            hold.committed_at = hold.committed_at or call.now()
        changes = [
            QuotaChange(action=action, hold=hold, holder=holder_of(call)) for hold in call.state.room.holds
        ]
        return self.reach_locks(names.SETTLE, QuotaChanges(changes=changes), action)

    def result_of(self, returned: Any) -> object:
        return Settled()

    def failed(self, error: ActivityError) -> object:
        self.call.note(f"A limit's lock did not answer. {activities.why(error)}")
        return Settled()


RULES = {
    Stage.COUNTING: Rule({LimitAnswer: _answered, Outdated: _outdated}, ReserveExecutor),
    Stage.SETTLING: Rule({Settled: _settled}, SettleExecutor),
}
