"""The calls of one turn: their order, the signals that they are sent, and their results."""

from datetime import timedelta

from toolbridge.records import limits
from toolbridge.records.base import Arguments
from toolbridge.records.callbacks import Completion, Wait
from toolbridge.records.calls import Call, Plan, Policy
from toolbridge.records.children import SubagentUpdate
from toolbridge.records.decisions import Decision, Request
from toolbridge.records.messages import ToolResult
from toolbridge.records.people import Approvers, Void
from toolbridge.records.quotas import Holder, Standing
from toolbridge.records.runs import OpenRequests
from toolbridge.records.signatures import Subject
from toolbridge.records.tasks import EditTask, LateReport
from toolbridge.records.text import clip
from toolbridge.records.turns import Turn
from toolbridge.records.undo import UndoOrder, UndoTarget
from toolbridge.workflows.model.transcript import keep_long_text
from toolbridge.workflows.run.journal import Journal

from . import attempts, callbacks, decisions, pausing, sagas, subagents, transfers, undoing, untrusted
from . import limits as limits_machine
from .idempotency import KeyState
from .machine import CallMachine, OpenCall
from .stages import Stage, Tick

_CALL_BYTES_IN_RESULT = 16_000  # more would store every tool result in history a third time


class Calls:
    """Holds a machine for each open call, and gives each the inputs that are meant for it."""

    def __init__(self, journal: Journal, calls: list[OpenCall]) -> None:
        self._journal, self.states = journal, calls
        self.machines = [CallMachine(journal, call, self) for call in calls]

    @property
    def finished(self) -> bool:
        return all(call.stage is Stage.DONE for call in self.states)

    @property
    def requests(self) -> list[Request]:
        return [call.gate.request for call in self.states if call.gate.request]

    @property
    def waits(self) -> list[Wait]:
        return [
            wait
            for each in self.machines
            for wait in (*callbacks.open_waits(each), *pausing.open_waits(each))
        ]

    def awaited_in_tree(self) -> OpenRequests:
        """This run's, and then those of its children and theirs."""
        updates = subagents.updates_of(self.states)
        return OpenRequests(
            requests=self.requests + [request for told in updates for request in told.requests],
            waits=self.waits + [wait for told in updates for wait in told.waits] or None,
            complete=not any(told.more for told in updates),
        )

    def open(self, turn: Turn) -> None:
        for asked, plan in zip(turn.message.calls, turn.plans, strict=True):
            written = clip(asked.arguments, limits.NOTE_CHARS) if plan.problem or plan.repaired else None
            self.add(asked.id, asked.name, plan, asked_by=turn.charge.model, written=written)

    def open_order(self, order: UndoOrder) -> None:
        policy = Policy(
            effect="idempotent",
            gated=False,
            timeout=timedelta(seconds=30),
            attempts=1,
            max_result_chars=limits.SHOWN_CHARS,
            steps=[],
        )
        about = {"run": order.target.workflow_id, "call": order.target.call_id, "reason": order.reason}
        sagas.begin_order(
            self.add("0-1-undo", "toolbridge.undo", Plan(args=about, policy=policy), asked_by=order.by), order
        )

    def add(
        self,
        id: str,
        tool: str,
        plan: Plan,
        *,
        asked_by: str,
        written: str | None = None,
        before: CallMachine | None = None,
    ) -> CallMachine:
        """A call needs only a plan, and not a model's turn."""
        journal = self._journal
        record = Call(
            id=id,
            tool=tool,
            arguments=plan.args,
            written=written,
            step=journal.state.step,
            asked_by=asked_by,
            effect=plan.policy.effect if plan.policy else None,
            started_at=journal.now(),
        )
        call = OpenCall(
            record=record,
            policy=plan.policy,
            shared=plan.shared,
            key=KeyState(digest=plan.key, is_old=plan.is_old_key) if plan.key else None,
        )
        call.gate.terms.deciders = plan.deciders or Approvers()
        place = self.machines.index(before) if before else len(self.machines)
        self.states.insert(place, call)
        self.machines.insert(place, machine := CallMachine(journal, call, self))
        if plan.problem:
            journal.heed_guard(plan.blocked)
            machine.end("error" if plan.app_failed else "invalid", plan.problem)
        return machine

    def advance(self) -> None:
        """Make every move that needs no I/O, in call order."""
        in_order, moves = not self._journal.exchange.settings.parallel_calls, None
        while moves != (moves := sum(machine.moves for machine in self.machines)):
            for machine in list(self.machines):  # a saga may add to them
                own = None
                while own != (own := machine.moves):
                    machine.on(Tick())
                if in_order and not (machine.stage is Stage.DONE or transfers.is_transfer(machine.state)):
                    break

    def machine(self, call_id: str) -> CallMachine | None:
        return next((machine for machine in self.machines if machine.record.id == call_id), None)

    def decide(self, decision: Decision) -> None:
        for machine in self.machines:
            if any(request.id == decision.request_id for request in machine.record.requests):
                return machine.on(decision)
        why = decisions.staleness(self._journal, None, decision)
        for request in self.awaited_in_tree().requests:
            if request.id == decision.request_id:
                why = f"Send it to the run that asked: {request.workflow_id!r}."
        decision.sent_at = decision.sent_at or self._journal.now()
        return self.refuse(decision, why or "")

    def void(self, told: Void) -> None:
        for machine in self.machines:
            machine.on(told)

    def refuse(self, decision: Decision | None, why: str) -> None:
        decisions.record_verdict(self._journal, None, decision, "refused", why)

    def complete(self, completion: Completion) -> None:
        if machine := self.machine(completion.call_id):
            machine.on(completion)
        else:
            callbacks.refuse_as_not_open(self._journal, completion)

    def hear(self, update: SubagentUpdate) -> None:
        if (machine := self.machine(update.call_id)) and machine.record.child == update.workflow_id:
            machine.on(update)

    def resume(self) -> None:
        for machine in self.machines:
            if machine.stage is Stage.PAUSED:
                machine.on(pausing.Resumed())

    def standing(self, holder: Holder, *, has_closed: bool) -> Standing | None:
        """`None` if this execution does not know the call."""
        if holder.first_run_id != self._journal.first_run_id:
            return None
        if machine := self.machine(holder.call_id):
            found = limits_machine.standing(machine, has_closed=has_closed)
        else:
            ended = (e.call for e in self._journal.events if e.call and e.call_id == holder.call_id)
            if (call := next(ended, None)) is None:
                return None
            found = "clear" if call.is_error else "acted"
        # The part that a reset has undone may have made an attempt.
        return "acted" if found == "clear" and self._journal.was_reset else found

    def report_late(self, late: LateReport) -> None:
        if late.first_run_id != self._journal.first_run_id:  # an earlier run had this ID
            return
        if machine := self.machine(late.call_id):
            machine.on(late)
        else:
            finding = attempts.late_finding(self._journal.state, late, [])
            self._journal.add("finding", call_id=late.call_id, finding=finding)

    def edit_task(self, request_id: str, args: Arguments) -> EditTask | None:
        """The review that this edit would get, for another workflow to run. `None` if it is not open."""
        scope = self._journal.call_scope().model_copy(update={"workflow_id": self._journal.workflow_id})
        for call in self.states:
            if (request := call.gate.request) and request.id == request_id and request.kind == "approval":
                return EditTask(
                    scope=scope,
                    call_id=request.call_id,
                    tool=request.tool,
                    args=args,
                    edited=True,
                    asked_at=call.gate.asked_at,
                    requests_so_far=len(call.record.requests),
                    over=request.over,
                    exposed=request.untrusted is not None or None,
                )
        return None

    def subject(self, request_id: str) -> Subject | None:
        return next(
            (decisions.subject_of(self._journal, r) for r in self.requests if r.id == request_id), None
        )

    def wants_key(self, call_id: str, key: str) -> bool:
        machine = self.machine(call_id)
        if machine is None or machine.stage is Stage.DONE:
            return False
        if machine.state.key is None:
            return machine.state.saga is not None  # it keeps its steps' keys
        return key in (machine.state.key.digest, machine.gate.edit_review and machine.gate.edit_review.key)

    def undo_targets(self) -> dict[str, UndoTarget]:
        """By the ID of each saga, and of each other call that can be undone."""
        members: dict[str, list[CallMachine]] = {}
        for machine in self.machines:
            members.setdefault(machine.record.saga or machine.record.id, []).append(machine)
        found = ((id, undoing.target_of(group[-1], group)) for id, group in members.items())
        return {id: target for id, target in found if target}

    def close(self) -> list[ToolResult]:
        """One result for each call, in call order."""
        exchange = self._journal.exchange
        self._journal.undo_targets |= self.undo_targets()
        self._journal.state.untrusted = untrusted.exposure_after(self._journal, self.states)
        results = [_result_of(call) for call in self.states if not call.record.saga]
        for call in sorted(self.states, key=lambda call: call.record.place):
            record = call.record
            if call.whole and call.whole.id in record.result:
                call.whole.untrusted = record.untrusted
                keep_long_text(self._journal.state, call.whole)
            exchange.result.errors += record.is_error
            if not exchange.result.calls_omitted:
                exchange.result.calls.append(record)
                exchange.result_bytes += len(record.to_json())
                if exchange.result_bytes > _CALL_BYTES_IN_RESULT:
                    exchange.result.calls, exchange.result.calls_omitted = [], True
        self.machines.clear()
        self.states.clear()
        return results


def _result_of(call: OpenCall) -> ToolResult:
    record, policy = call.record, call.policy
    had_effect = policy is not None and policy.effect != "read" and record.outcome in ("ok", "undone")
    return ToolResult(
        call_id=record.id,
        text=record.result,
        is_error=record.is_error,
        files=record.files,
        untrusted=record.untrusted,
        consequential=had_effect or bool(record.requests),
    )
