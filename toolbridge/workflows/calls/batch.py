"""The calls of one turn: their order, the signals that they are sent, and their results."""

from toolbridge.records import limits
from toolbridge.records.base import Arguments
from toolbridge.records.callbacks import Completion, Wait
from toolbridge.records.calls import Call
from toolbridge.records.children import ChildNews
from toolbridge.records.decisions import Decision, Request
from toolbridge.records.messages import ToolResult
from toolbridge.records.proofs import Subject
from toolbridge.records.runs import OpenRequests
from toolbridge.records.state import OpenCall, Stage
from toolbridge.records.tasks import LateReport, ReviewTask
from toolbridge.records.text import clip
from toolbridge.records.turns import Turn
from toolbridge.workflows.journal import Journal
from toolbridge.workflows.key_holder import TREE_KEY_TIME

from . import approval, completions, rulings
from .inputs import NotRun, Tick
from .machine import CallMachine

_CALL_BYTES_IN_RESULT = 16_000  # more would store every tool result in history a third time
_SKIPPED = NotRun("Not run: an earlier call of this turn failed or was denied.", "stopped")


class Calls:
    """Holds a machine for each call of the current turn, and gives each the inputs that are meant for it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.machines = [CallMachine(journal, call) for call in journal.state.calls]

    @property
    def finished(self) -> bool:
        return all(machine.call.stage is Stage.DONE for machine in self.machines)

    @property
    def requests(self) -> list[Request]:
        return [machine.call.request for machine in self.machines if machine.call.request]

    @property
    def waits(self) -> list[Wait]:
        calls = self._journal.state.calls
        return [call.wait for call in calls if call.wait and call.stage is Stage.AWAITING_CALLBACK]

    @property
    def news(self) -> list[ChildNews]:
        return [call.news for call in self._journal.state.calls if call.news]

    def awaited_in_tree(self) -> OpenRequests:
        """This run's, and then those of its children and theirs."""
        return OpenRequests(
            requests=self.requests + [request for news in self.news for request in news.requests],
            waits=self.waits + [wait for news in self.news for wait in news.waits] or None,
        )

    def open(self, turn: Turn) -> None:
        journal, now = self._journal, self._journal.now()
        for asked, plan in zip(turn.message.calls, turn.plans, strict=True):
            record = Call(
                id=asked.id,
                tool=asked.name,
                arguments=plan.args,
                written=clip(asked.arguments, limits.NOTE_CHARS) if plan.problem or plan.repaired else None,
                step=journal.state.step,
                asked_by=turn.charge.model,
                started_at=now,
            )
            call = OpenCall(record=record, policy=plan.policy, key=plan.key, entered_at=now)
            call.deciders = approval.heeded(journal, plan.deciders)
            if plan.key and plan.policy and not plan.policy.remember and (tree := journal.tree):
                call.policy, call.key_tree = plan.policy.model_copy(update={"remember": TREE_KEY_TIME}), tree
            journal.state.calls.append(call)
            self.machines.append(machine := CallMachine(journal, call))
            if plan.problem:
                app_failed = plan.app_failed and journal.patched("app-failed")
                machine.on(NotRun(plan.problem, "error" if app_failed else "invalid"))

    def advance(self) -> None:
        """Make every move that needs no I/O, in call order."""
        settings, stages = self._journal.exchange.settings, None
        while stages != (stages := [machine.call.stage for machine in self.machines]):
            failed = False
            for machine in self.machines:
                self._advance(machine, skip=failed and bool(settings.halt_on_error))
                if machine.call.stage is not Stage.DONE and not settings.parallel_calls:
                    break
                failed |= machine.record.is_error

    def _advance(self, machine: CallMachine, *, skip: bool) -> None:
        stage = None
        while stage is not (stage := machine.call.stage):
            skipped = skip and stage is Stage.PLANNED and self._journal.patched("halt-on-error")
            machine.on(_SKIPPED if skipped else Tick())

    def decide(self, decision: Decision) -> None:
        decision = decision.model_copy(update={"sent_at": decision.sent_at or self._journal.now()})
        for machine in self.machines:
            if any(request.id == decision.request_id for request in machine.record.requests):
                return machine.on(decision)
        for request in self.awaited_in_tree().requests:
            if request.id == decision.request_id:
                return self.refuse(decision, f"Send it to the run that asked: {request.workflow_id!r}.")
        return self.refuse(decision, approval.staleness(self._journal, None, decision) or "")

    def refuse(self, decision: Decision | None, why: str) -> None:
        approval.record_verdict(self._journal, None, decision, "refused", why)

    def complete(self, completion: Completion) -> None:
        for machine in self.machines:
            if machine.record.id == completion.call_id:
                return machine.on(completion)
        completions.refuse_as_not_open(self._journal, completion)
        return None

    def hear(self, news: ChildNews) -> None:
        for machine in self.machines:
            if (machine.record.id, machine.record.child) == (news.call_id, news.workflow_id):
                machine.on(news)

    def report_late(self, late: LateReport) -> None:
        if late.first_run_id != self._journal.first_run_id:  # an earlier run had this ID
            return None
        for machine in self.machines:
            if machine.record.id == late.call_id:
                return machine.on(late)
        finding = rulings.finding_of(self._journal.state, late, [])
        return self._journal.add("finding", call_id=late.call_id, finding=finding)

    def edit_task(self, request_id: str, args: Arguments) -> ReviewTask | None:
        """The review that this edit would get, for another workflow to run. `None` if it is not open."""
        scope = self._journal.call_scope().model_copy(update={"workflow_id": self._journal.workflow_id})
        for request in self.requests:
            if request.id == request_id and request.kind == "approval":
                return ReviewTask(
                    scope=scope, call_id=request.call_id, tool=request.tool, args=args, edited=True
                )
        return None

    def subject(self, request_id: str) -> Subject | None:
        return next(
            (approval.subject_of(self._journal, r) for r in self.requests if r.id == request_id), None
        )

    def wants_key(self, call_id: str, key: str) -> bool:
        return any(
            call.record.id == call_id
            and call.stage is not Stage.DONE
            and key in (call.key, call.edit_review and call.edit_review.key)
            for call in self._journal.state.calls
        )

    def close(self) -> list[ToolResult]:
        """One result for each call, in call order."""
        exchange, results = self._journal.exchange, []
        for call in self._journal.state.calls:
            record, policy = call.record, call.policy
            had_effect = policy is not None and policy.effect != "read" and not record.is_error
            results.append(
                ToolResult(
                    call_id=record.id,
                    text=record.result,
                    is_error=record.is_error,
                    files=record.files,
                    consequential=had_effect or bool(record.requests),
                )
            )
            exchange.result.errors += record.is_error
            if not exchange.result.calls_omitted:
                exchange.result.calls.append(record)
                exchange.result_bytes += len(record.to_json())
                if exchange.result_bytes > _CALL_BYTES_IN_RESULT:
                    exchange.result.calls, exchange.result.calls_omitted = [], True
        self.machines.clear()
        self._journal.state.calls.clear()
        return results
