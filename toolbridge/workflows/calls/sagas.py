"""The saga machine: it opens each step as an ordinary call and, if one fails, each undo.

An undo that a person orders afterwards is the same machine, begun at its rollback. `undoing.py` is the part
that runs in the undo's own call.
"""

from __future__ import annotations

import asyncio
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field
from temporalio.exceptions import ActivityError

from toolbridge.records import names
from toolbridge.records.base import Record
from toolbridge.records.calls import Outcome, Plan
from toolbridge.records.tasks import CallTask
from toolbridge.records.text import clip
from toolbridge.records.undo import Undoable, Undoing, UndoNews, UndoOrder, undo_name
from toolbridge.workflows import activities

from . import idempotency, requests, undoing
from .stages import Executor, Rule, Stage, Tick
from .verdict import AttemptState, Verdict

if TYPE_CHECKING:
    from .machine import CallMachine

_TO_SIGN, _NO_EXPIRY = timedelta(hours=1), timedelta(days=3650)
_LINE_CHARS = 2_000


class SagaState(Record):
    to_run: list[str] = Field(default_factory=list)
    to_undo: list[Undoable] = Field(default_factory=list)
    """Its effects that stand, the oldest first."""
    earlier: dict[str, str] = Field(default_factory=dict)
    """The whole result of each finished step."""
    opened: int = 0
    current: str | None = None
    """The call that it waits for."""
    failure: str | None = None
    """Set once it is rolling back."""
    results: list[str] = Field(default_factory=list)
    taken_back: list[str] = Field(default_factory=list)
    standing: list[str] = Field(default_factory=list)
    not_ours: list[str] = Field(default_factory=list)
    """Steps that a key answered, whose effects another call had made."""
    order: UndoOrder | None = None
    asking: Literal["order", "retry"] | None = None
    approved_by: list[str] = Field(default_factory=list)
    told: bool = False


def begin(call: CallMachine, attempt: AttemptState) -> None:
    """The call has passed the checks that every call must. From now on its steps say what has happened."""
    attempt.state, attempt.counts = "not_happened", False
    call.record.steps = list(call.policy.steps or ())
    call.state.saga = SagaState(to_run=list(call.record.steps), approved_by=call.record.approved_by)
    call.hand_back()


def begin_order(call: CallMachine, order: UndoOrder) -> None:
    """Nothing is undone until someone who may decide the call has said so, as for any decision."""
    target, call.record.steps = order.target, []
    call.state.saga = SagaState(
        to_undo=target.effects,
        order=order.model_copy(update={"target": target.model_copy(update={"effects": []})}),
    )
    _ask(call, "order", f"Undo {target.title}. {order.by}: {order.reason}", _TO_SIGN)


def _ask(call: CallMachine, about: Literal["order", "retry"], preview: str, timeout: timedelta) -> None:
    saga, gate = _state(call), call.gate
    terms = saga.order.target.terms if saga.order else saga.to_undo[-1].intent.terms
    terms = gate.terms if not saga.order and not terms.deciders.groups else terms
    everyone = terms.deciders.model_copy(
        update={"groups": terms.deciders.groups_after(timedelta.max), "escalations": []}
    )
    gate.terms = terms.model_copy(
        update={"preview": clip(preview, _LINE_CHARS), "quorum": 1, "deciders": everyone}
    )
    saga.asking, gate.grant, gate.edit, gate.asked_at = about, None, None, call.now()
    call.enter(Stage.AWAITING_APPROVAL, until=call.now() + timeout)
    requests.ask(call, "approval")


def _state(call: CallMachine) -> SagaState:
    assert call.state.saga is not None
    return call.state.saga


def advance(call: CallMachine, _: Tick | None = None) -> None:
    saga = _state(call)
    if saga.asking:
        if call.gate.grant is None:  # a halt has withdrawn the order's request
            return call.end("stopped", "Nothing was undone: the order was cancelled.")
        saga.failure = saga.failure or "A person ordered it undone."
        call.record.approved_by = call.record.approved_by if saga.asking == "order" else saga.approved_by
        saga.asking = None
    if saga.current:
        if (inner := call.sibling(saga.current)).stage is not Stage.DONE:
            return call.enter(Stage.STEPPING)
        saga.current = None
        if _absorb(call, inner) == "asked":
            return None
    if saga.failure and saga.to_undo and saga.to_undo[-1].state == "unknown":
        return _open_inherited(call, saga.to_undo[-1])
    if saga.to_undo if saga.failure else saga.to_run:
        return call.enter(Stage.PLANNING)
    if saga.order and saga.taken_back and not saga.told:
        return call.enter(Stage.TELLING)
    return call.end(*_ending(call))


def gave_up(call: CallMachine, outcome: Outcome, text: str) -> None:
    """Its request was denied, or has expired."""
    saga = _state(call)
    if saga.asking == "order":
        return call.end(outcome, "Nothing was undone: nobody who may decide the call confirmed the order.")
    saga.asking, call.record.approved_by = None, saga.approved_by
    saga.standing.append(f"{saga.to_undo.pop().title}: its undo failed, and a person left it standing.")
    return call.hand_back()


def is_rolling_back(call: CallMachine) -> bool:
    """No halt stops that, or a cancellation would leave the saga half done."""
    return call.state.undo is not None or bool(call.state.saga and call.state.saga.failure)


def may_not_run(call: CallMachine) -> bool:
    """After a reset, an earlier step may since have been undone, so a later one is only looked into."""
    if not call.record.saga or call.state.undo:
        return False
    saga, reset_at = _state(call.sibling(call.record.saga)), call.journal.state.reset_at
    older = (not effect.made_at or effect.made_at < reset_at for effect in saga.to_undo if reset_at)
    return saga.order is not None or any(older)


def _planned(call: CallMachine, plan: Plan) -> None:
    saga = _state(call)
    call.journal.heed_guard(plan.blocked)
    if saga.failure and plan.problem:
        return _ask_to_retry(call, plan.problem)
    if saga.failure:
        effect = saga.to_undo[-1]
        inner = _open(call, undo_name(effect.tool), plan)
        inner.record.undoes, inner.state.undo = effect.owner.call_id, undoing.UndoState(effect=effect)
    elif plan.problem:
        saga.failure = f"Its step {saga.to_run[0]} could not begin. {plan.problem}"
    else:
        _open(call, saga.to_run.pop(0), plan)
    return call.hand_back()


def _open(call: CallMachine, tool: str, plan: Plan) -> CallMachine:
    saga = _state(call)
    saga.opened += 1
    saga.current = f"{call.record.id}.{saga.opened:02}"
    return call.open_before(saga.current, tool, plan)


def _open_inherited(call: CallMachine, effect: Undoable) -> None:
    """Undoing what may not have happened would be a second fault, so it is settled first."""
    inner = _open(call, effect.tool, Plan(args=effect.args, policy=effect.policy, key=effect.key))
    idempotency.inherit(inner, effect.owner, effect.intent)
    call.enter(Stage.STEPPING)


def _absorb(call: CallMachine, inner: CallMachine) -> Literal["asked"] | None:
    saga, record = _state(call), inner.record
    if inner.state.undo:
        return _absorb_undo(call, inner)
    if saga.order:
        _absorb_inherited(saga, inner)
    elif record.is_error:
        saga.failure = f"Its step {record.tool} did not go through. {clip(record.result, _LINE_CHARS)}"
    else:
        saga.results.append(f"{record.tool}: {record.result}")
        saga.earlier[record.tool] = undoing.whole_result(inner) or "null"
        if effect := undoing.effect_of(inner):
            saga.to_undo.append(effect)
        elif inner.policy.acts:
            saga.not_ours.append(f"{record.tool} had been done before, and was left as it is.")
    return None


def _absorb_inherited(saga: SagaState, inner: CallMachine) -> None:
    effect = saga.to_undo.pop()
    if inner.verdict is not Verdict.HAPPENED:
        return
    if effect.policy.undoable:
        saga.to_undo.append(
            effect.model_copy(update={"state": "happened", "result": undoing.whole_result(inner)})
        )
    else:  # the saga was whole after all, and taking back only a part would break it
        saga.standing += [f"{each.title} stands." for each in saga.to_undo]
        saga.standing.append(f"{effect.title} happened, and has no undo.")
        saga.to_undo = []


def _absorb_undo(call: CallMachine, inner: CallMachine) -> Literal["asked"] | None:
    saga = _state(call)
    if undoing.took_effect(inner):
        effect = saga.to_undo.pop()
        saga.taken_back.append(effect.title)
        if not saga.order:
            undoing.mark_undone(call.sibling(effect.owner.call_id))
    elif inner.record.outcome == "denied":
        saga.standing.append(f"{saga.to_undo.pop().title}: a reviewer denied its undo.")
    else:
        _ask_to_retry(call, inner.record.result)
        return "asked"
    return None


def _ask_to_retry(call: CallMachine, why: str) -> None:
    effect = _state(call).to_undo[-1]
    choices = "Approve to try again. Deny to leave it standing."
    _ask(call, "retry", f"{effect.title} could not be undone. {choices} It gave: {why}", _NO_EXPIRY)


def _ending(call: CallMachine) -> tuple[Outcome, str]:
    """Only `ok` may be said of a call that leaves an effect behind."""
    saga = _state(call)
    if not saga.failure:
        return "ok", "\n".join(saga.results)
    lines = [saga.failure if saga.order else f"{call.record.tool} did not finish. {saga.failure}"]
    if saga.taken_back:
        lines += ["These were taken back:", *(f"- {title}" for title in saga.taken_back)]
    if saga.standing:
        lines += ["These were NOT taken back; do not repeat them:", *(f"- {line}" for line in saga.standing)]
    text = "\n".join([*lines, *saga.not_ours])
    if saga.order:
        return "ok" if saga.taken_back and not saga.standing else "error", text
    return "ok" if saga.standing else "undone" if saga.taken_back else "error", text


class PlanExecutor(Executor):
    """Each call is planned as late as it can be, so that its hooks can read `ctx.earlier`."""

    def start(self) -> asyncio.Future[Any]:
        call, saga = self.call, _state(self.call)
        task = CallTask(
            scope=self.journal.call_scope(),
            call_id=f"{call.record.id}.{saga.opened + 1:02}",
            tool=saga.to_run[0] if not saga.failure else undo_name(saga.to_undo[-1].tool),
            args=call.record.arguments if not saga.failure else saga.to_undo[-1].args,
            saga=call.record.tool,
            earlier=saga.earlier or None,
            undoing=Undoing(id=saga.to_undo[-1].owner.attempt_id) if saga.failure else None,
        )
        return self.start_activity(
            names.PLAN, task, f"Plan {task.tool}: {call.record.title}", result_type=Plan
        )

    def failed(self, error: ActivityError) -> object:
        self.call.note(f"The next call could not be planned. {activities.why(error)}")
        return Plan(problem="It could not be prepared.")


class Told(Record):
    pass


class TellExecutor(Executor):
    def start(self) -> asyncio.Future[Any]:
        saga = _state(self.call)
        assert saga.order is not None
        target = saga.order.target
        news = UndoNews(
            record_id=None if saga.standing else target.record_id,
            workflow_id=target.root or target.workflow_id,
            id=self.journal.first_run_id,
            text=f"Staff have since undone these, so they no longer stand: {'; '.join(saga.taken_back)}.",
        )
        return self.start_activity(names.TELL_OF_UNDO, news, f"Tell its run: {target.title}")

    def result_of(self, returned: Any) -> object:
        return Told()

    def failed(self, error: ActivityError) -> object:
        self.call.note(f"Its run could not be told. {activities.why(error)}")
        return Told()


def _told(call: CallMachine, _: Told) -> None:
    _state(call).told = True
    call.hand_back()


RULES = {
    Stage.PLANNING: Rule({Plan: _planned}, PlanExecutor),
    Stage.STEPPING: Rule({Tick: advance}),
    Stage.TELLING: Rule({Told: _told}, TellExecutor),
}
