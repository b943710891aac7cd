"""The undo machine: what is kept of an effect, and what its undo does to its key, limits and record."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from toolbridge.records import names
from toolbridge.records.base import Record
from toolbridge.records.undo import Undoable, UndoTarget, Withdrawal

from . import idempotency
from .stages import Executor, Rule, Stage
from .verdict import Verdict

if TYPE_CHECKING:
    from .machine import CallMachine

# While the effect's key says "done", another run would build on what has been taken back.
_UNTIL_DONE = RetryPolicy(maximum_interval=timedelta(minutes=1))


class UndoState(Record):
    effect: Undoable
    phase: Literal["begin", "done", "abandon"] | None = None
    """What the effect's key was last told."""


@dataclass(frozen=True)
class Withdrawn:
    pass


# In the call that has the effect


def keeps_result(call: CallMachine) -> bool:
    return bool(call.policy.undoable or (call.record.saga and not call.state.undo))


def whole_result(call: CallMachine) -> str | None:
    reports = (attempt.report for attempt in call.attempts if attempt.state == "happened")
    return next((report.raw for report in reports if report), call.state.key.raw if call.state.key else None)


def effect_of(call: CallMachine) -> Undoable | None:
    """`None` if this very call made no effect, as when a key answered it with another's."""
    key, owner = call.state.key, idempotency.as_owner(call)
    if not (call.state.policy and call.policy.acts and keeps_result(call)):
        return None
    own = [
        a for a in call.attempts if a.state != "not_happened" and (a.owner is None or a.owner.id == owner.id)
    ]
    happened = next((attempt for attempt in own if attempt.state == "happened"), None)
    done_by = key.done_by if key and key.done_by and key.done_by.id == owner.id else None
    is_done = bool(happened or done_by)
    if not is_done and (call.record.outcome or not own):
        return None
    # The same call can have its effect again after a reset, and each effect has an undo of its own.
    if not (made := done_by or (happened or own[-1]).owner):
        made = owner.model_copy(update={"reset_at": (happened or own[-1]).after_reset})
    intent = idempotency.intent(call)
    intent.args = (happened and happened.args) or intent.args
    intent.number = next((a.number for a in reversed(own) if a.number), intent.number)
    return Undoable(
        state="happened" if is_done else "unknown",
        owner=made,
        tool=call.record.tool,
        policy=call.policy,
        intent=intent,
        result=whole_result(call),
        made_at=happened.started_at if happened and happened.origin == "own" else None,
        key=key.digest if key else None,
        salt=key.salt if key else None,
        holds=call.state.room.holds or None,
    )


def target_of(call: CallMachine, members: list[CallMachine]) -> UndoTarget | None:
    """`call` is a saga or a plain call, and `members` are those of its calls to describe."""
    run, effects = call.journal.state, list(filter(None, map(effect_of, members)))
    if run.undo or not effects:
        return None
    strictest = max(
        (each.gate.terms for each in (call, *members)), key=lambda terms: bool(terms.deciders.groups)
    )
    return UndoTarget(
        workflow_id=call.journal.workflow_id,
        call_id=call.record.id,
        title=call.record.title.partition(" · ")[2],
        agent=run.active_agent,
        context=run.context,
        started_by=run.started_by,
        root=(run.parent.root or run.parent.workflow_id) if run.parent else None,
        terms=strictest,
        record_id=call.state.record_id if call.state.saga else None,
        effects=effects,
        is_open=call.stage is not Stage.DONE,
    )


def can_be_undone(call: CallMachine, turn: list[CallMachine]) -> bool:
    if call.record.outcome != "ok" or call.record.saga or call.journal.state.undo:
        return False
    members = [each for each in turn if each.record.saga == call.record.id] if call.state.saga else [call]
    effects = list(filter(None, map(effect_of, members)))
    return bool(effects) and all(effect.policy.undoable for effect in effects)


def mark_undone(step: CallMachine) -> None:
    step.record.outcome = "undone"
    step.journal.add("call", call_id=step.record.id, call=step.record.model_copy(deep=True))


# In the undo's own call


def took_effect(call: CallMachine) -> bool:
    """Its key answers it if an earlier undo of the same effect went through."""
    return call.verdict is Verdict.HAPPENED or call.record.repeats is not None


def must_announce(call: CallMachine) -> bool:
    undo = call.state.undo
    return undo is not None and undo.effect.key is not None and undo.phase is None


def must_report(call: CallMachine) -> bool:
    undo = call.state.undo
    return undo is not None and undo.phase in ((None, "begin") if took_effect(call) else ("begin",))


def _phase(call: CallMachine) -> Literal["begin", "done", "abandon"]:
    return "begin" if not call.record.outcome else "done" if took_effect(call) else "abandon"


def _withdrawn(call: CallMachine, _: Withdrawn) -> None:
    assert call.state.undo is not None
    call.state.undo.phase = _phase(call)
    return call.wind_up() if call.record.outcome else call.hand_back()


class WithdrawExecutor(Executor):
    def start(self) -> asyncio.Future[Any]:
        call = self.call
        assert call.state.undo is not None
        effect = call.state.undo.effect.model_copy(update={"result": None})
        return self.start_activity(
            names.WITHDRAW,
            Withdrawal(phase=_phase(call), effect=effect, by=idempotency.as_owner(call)),
            f"Undo ({_phase(call)}): {effect.title}",
            start_to_close_timeout=timedelta(minutes=2),
            retry_policy=_UNTIL_DONE,
        )

    def result_of(self, returned: Any) -> object:
        return Withdrawn()

    def failed(self, error: ActivityError) -> object:
        raise error  # it is retried until it succeeds


RULES = {Stage.WITHDRAWING: Rule({Withdrawn: _withdrawn}, WithdrawExecutor)}
