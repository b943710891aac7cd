"""The released driver. A replay compares only the kinds and IDs of commands, so these carry no input."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, FailureError

from toolbridge.records import limits, names
from toolbridge.records.audit import AuditRecord
from toolbridge.records.callbacks import Completion, Wait
from toolbridge.records.calls import Call, Finding
from toolbridge.records.children import SubagentResult, SubagentUpdate
from toolbridge.records.decisions import Decision, Request
from toolbridge.records.keys import KeyAnswer, Tree
from toolbridge.records.messages import ToolResult
from toolbridge.records.runs import OpenRequests
from toolbridge.records.tasks import LateReport, Report, Review
from toolbridge.records.text import clip
from toolbridge.records.turns import Turn
from toolbridge.workflows import activities
from toolbridge.workflows.calls import machine, turn
from toolbridge.workflows.calls.attempts import as_lost, as_not_begun
from toolbridge.workflows.calls.driver import Read, announce, ask_if_served, round_of
from toolbridge.workflows.compat import Change
from toolbridge.workflows.run.journal import Journal
from toolbridge.workflows.run.visibility import Visibility, version_of
from toolbridge.workflows.run.waiting import Waiter

from . import attempts, children, gate, rules
from .moves import Moves
from .records import ChildEnded, NotRun, OpenCall, Postponed, Stage, Tick

Handlers = dict[type, Callable[[Moves, Any], object]]
_AT_ANY_STAGE: Handlers = {
    Tick: lambda *_: None,
    Decision: gate.decided,
    LateReport: attempts.reported_late,
    Completion: attempts.completed,
    SubagentUpdate: children.heard,
}
_HANDLERS: dict[Stage, Handlers] = {
    Stage.PLANNED: {Tick: gate.begin, NotRun: gate.ruled_out},
    Stage.SHARING: {Tick: gate.share},
    Stage.CLAIMING: {KeyAnswer: gate.answered, Tick: Moves.stop_if_halted},
    Stage.REVIEWING: {Review: gate.reviewed, Tick: Moves.stop_if_halted},
    Stage.AWAITING_APPROVAL: {Tick: gate.keep_waiting},
    Stage.REVIEWING_EDIT: {Review: gate.edit_reviewed, Tick: gate.drop_edit_if_halted},
    Stage.CLAIMING_EDIT: {KeyAnswer: gate.edit_claimed},
    Stage.READY: {Tick: attempts.start_if_due},
    Stage.MARKING: {KeyAnswer: gate.answered},
    Stage.RUNNING: {Report: attempts.reported, Postponed: attempts.postponed},
    Stage.AWAITING_CALLBACK: {Tick: attempts.keep_waiting_for_callback},
    Stage.ACCEPTING: {Report: attempts.accepted},
    Stage.DELEGATED: {ChildEnded: children.ended},
    Stage.ACCOUNTING: {SubagentResult: children.accounted},
    Stage.RECONCILING: {Finding: attempts.reconciled, Tick: attempts.take_evidence},
    Stage.SETTLING: {Tick: attempts.check_again_if_due},
    Stage.IN_DOUBT: {Tick: attempts.keep_doubting},
    Stage.WAITING_OUT: {Tick: attempts.resume_if_due},
    Stage.RELEASING: {KeyAnswer: gate.released},
    Stage.DONE: {},
}
# For each stage that ran an activity other than the tool's: its name, the end of its ID, and its result.
_ACTIVITIES: dict[Stage, tuple[str, str, type]] = {
    **dict.fromkeys((Stage.REVIEWING, Stage.REVIEWING_EDIT), (names.REVIEW, "-review", Review)),
    **dict.fromkeys(
        (Stage.CLAIMING, Stage.CLAIMING_EDIT, Stage.MARKING, Stage.RELEASING),
        (names.CLAIM, "-key", KeyAnswer),
    ),
    Stage.ACCEPTING: (names.ACCEPT, "-accept", Report),
    Stage.ACCOUNTING: (names.SUBAGENT_RESULT, "-account", SubagentResult),
    Stage.RECONCILING: (names.RECONCILE, "-reconcile", Finding),
}
_SKIPPED = NotRun("Not run: an earlier call of this turn failed or was denied.", "stopped")


@dataclass
class Work:
    stage: Stage
    activity: "asyncio.Future[Any]"
    recalled: bool = False
    unclaimed: ActivityError | None = None


class ReleasedDriver:
    """Stands where `CallDriver` does, until the execution moves up."""

    def __init__(self, journal: Journal, waiter: Waiter, visibility: Visibility) -> None:
        self._journal, self._waiter, self._visibility = journal, waiter, visibility
        self._calls = calls = journal.state.released.calls
        self.working: dict[str, Work] = {}
        self.archiving: list[asyncio.Future[Any]] = []
        self._archived = {call.record.id for call in calls if call.stage is Stage.DONE}
        self._archives, self._unarchived = False, 0
        self._announced = set(map(round_of, self._requests))
        self._announcements: list[asyncio.Future[Any]] = []
        self._told_parent = None if calls else version_of(OpenRequests())
        self._news: list[asyncio.Future[Any]] = []

    def _on(self, call: OpenCall, given: object) -> None:
        (_AT_ANY_STAGE | _HANDLERS[call.stage])[type(given)](Moves(self._journal, call), given)

    @property
    def _requests(self) -> list[Request]:
        return [call.request for call in self._calls if call.request]

    @property
    def _waits(self) -> list[Wait]:
        return [call.wait for call in self._calls if call.wait and call.stage is Stage.AWAITING_CALLBACK]

    def _awaited_in_tree(self) -> OpenRequests:
        news = [call.news for call in self._calls if call.news]
        return OpenRequests(
            requests=self._requests + [request for told in news for request in told.requests],
            waits=self._waits + [wait for told in news for wait in told.waits] or None,
        )

    @property
    def _archives_starting(self) -> "list[asyncio.Future[Any]]":
        return [start for start in self.archiving if not start.done()]

    @property
    def idle(self) -> bool:
        return all(sent.done() for sent in self._announcements) and not (
            self.working or self._archives_starting
        )

    @property
    def finished(self) -> bool:
        return all(call.stage is Stage.DONE for call in self._calls) and not self._archives_starting

    def open(self, turn: Turn) -> None:
        journal, now, parent = self._journal, self._journal.now(), self._journal.state.parent
        own_tree = Tree(workflow_id=journal.workflow_id, first_run_id=journal.first_run_id)
        tree = parent.tree if parent else own_tree if journal.exchange.settings.delegates else None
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
            call.deciders = rules.heeded(journal, plan.deciders)
            if plan.key and plan.policy and not plan.policy.remember and tree:
                call.policy, call.key_tree = plan.policy.model_copy(update={"remember": timedelta(1)}), tree
            self._calls.append(call)
            if plan.problem:
                app_failed = plan.app_failed and journal.format.has(Change.APP_FAILED)
                self._on(call, NotRun(plan.problem, "error" if app_failed else "invalid"))

    def close(self) -> list[ToolResult]:
        ended = [machine.OpenCall(record=call.record, policy=call.policy) for call in self._calls]
        self._calls.clear()
        return turn.Calls(self._journal, ended).close()

    def signal(self, name: str, read: Read) -> bool:
        has = self._journal.format.has
        if name == names.DECIDE:
            self._decide(read(Decision))
        elif name == names.LATE and has(Change.LATE_REPORTS):
            self._report_late(read(LateReport))
        elif name == names.COMPLETE and has(Change.CALLBACKS):
            completion: Completion = read(Completion)
            if call := self._call(completion.call_id):
                self._on(call, completion)
            else:
                rules.refuse_as_not_open(self._journal, completion)
        elif name == names.CHILD and any(call.record.child for call in self._calls):
            news: SubagentUpdate = read(SubagentUpdate)
            if (call := self._call(news.call_id)) and call.record.child == news.workflow_id:
                self._on(call, news)
        else:
            return name == names.CHILD and has(Change.CHILDREN)
        return True

    def _call(self, id: str) -> OpenCall | None:
        return next((call for call in self._calls if call.record.id == id), None)

    def _decide(self, decision: Decision) -> None:
        decision = decision.model_copy(update={"sent_at": decision.sent_at or self._journal.now()})
        for call in self._calls:
            if any(request.id == decision.request_id for request in call.record.requests):
                return self._on(call, decision)
        why = rules.staleness(self._journal, None, decision) or ""
        for request in reversed(self._awaited_in_tree().requests):
            if request.id == decision.request_id:
                why = f"Send it to the run that asked: {request.workflow_id!r}."
        rules.record_verdict(self._journal, None, decision, "refused", why)
        return None

    def _report_late(self, late: LateReport) -> None:
        if late.first_run_id != self._journal.first_run_id:
            return
        if call := self._call(late.call_id):
            self._on(call, late)
        else:
            finding = rules.finding_of(self._journal.state, late, [])
            self._journal.add("finding", call_id=late.call_id, finding=finding)

    def advance(self) -> None:
        self._waiter.resets.look()
        for call in self._calls:
            if (work := self.working.get(call.record.id)) and work.activity.done():
                self._take_in(call, work)
        self._tick()
        for call in self._calls:
            self._keep_working(call)
        self._announcements = [sent for sent in self._announcements if not sent.done()]
        for request in self._requests:
            if self._journal.exchange.settings.notifies and round_of(request) not in self._announced:
                self._announced.add(round_of(request))
                self._announcements.append(announce(self._journal.exchange.settings, request))
        self._archive_ended()
        self._visibility.waiting_for(self._requests, self._waits)
        parent = self._journal.state.parent
        if parent and self._told_parent != (version := version_of(self._awaited_in_tree())):
            self._told_parent = version
            self._news.append(asyncio.create_task(_signal(parent.workflow_id)))

    def _tick(self) -> None:
        settings, stages = self._journal.exchange.settings, None
        while stages != (stages := [call.stage for call in self._calls]):
            failed = False
            for call in self._calls:
                skip, stage = failed and bool(settings.halt_on_error), None
                while stage is not (stage := call.stage):
                    skipped = (
                        skip and stage is Stage.PLANNED and self._journal.format.has(Change.HALT_ON_ERROR)
                    )
                    self._on(call, _SKIPPED if skipped else Tick())
                if call.stage is not Stage.DONE and not settings.parallel_calls:
                    break
                failed |= call.record.is_error

    async def wait(self) -> None:
        times = [at for call in self._calls for at in (call.wake_at, rules.next_escalation(call)) if at]
        if (deadline := self._journal.exchange.deadline) and not self._journal.halt:
            times.append(deadline)
        outstanding = [work.activity for work in self.working.values()] + self._archives_starting
        signalled = self._waiter.next_signal()
        await self._waiter.until(
            lambda: signalled() or any(a.done() for a in outstanding), dict.fromkeys(times, "")
        )

    def _keep_working(self, call: OpenCall) -> None:
        work = self.working.get(call.record.id)
        if work and work.stage is not call.stage:
            activities.abandon(self.working.pop(call.record.id).activity)
            work = None
        if work is None:
            if call.stage in (*_ACTIVITIES, Stage.RUNNING, Stage.DELEGATED):
                self.working[call.record.id] = Work(call.stage, _start(call))
        elif call.stage in (Stage.RUNNING, Stage.DELEGATED) and not (work.recalled or work.unclaimed):
            late = call.late
            done_before = (
                late and late.report.status in rules.BEGAN and late.attempt <= len(call.record.attempts)
            )
            if self._journal.halt or done_before or (call.completion and call.wait):
                work.recalled = True
                work.activity.cancel()

    def _take_in(self, call: OpenCall, work: Work) -> None:
        assert call.policy is not None
        if work.unclaimed and not work.activity.exception() and work.activity.result():
            work.unclaimed, work.recalled, work.activity = None, False, _start(call)
            return
        try:
            given = (
                self._failed(call, work.stage, work.unclaimed) if work.unclaimed else work.activity.result()
            )
        except ActivityError as error:
            unclaimed = activities.unclaimed(error) and activities.never_began(error)
            if unclaimed and self._journal.format.has(Change.BUSY_QUEUE):
                work.unclaimed, work.activity = error, ask_if_served(call.policy.queue)
                return
            given = self._failed(call, work.stage, error)
        del self.working[call.record.id]
        self._on(call, given)

    def _failed(self, call: OpenCall, stage: Stage, error: ActivityError) -> object:
        assert call.policy is not None
        note, why = Moves(self._journal, call).note, activities.why(error)
        if stage is Stage.RUNNING:
            if not_begun := as_not_begun(error, call.policy.queue):
                proven = call.policy.effect == "read" or activities.never_began(error)
                if proven or not self._journal.format.has(Change.PROOF_OF_NO_START):
                    return not_begun if isinstance(not_begun, Report) else Postponed(not_begun.why)
            return as_lost(error)
        match _ACTIVITIES[stage][0]:
            case names.REVIEW:
                note(f"The review failed. {why}")
                return Review(status="refused", text="Not run: the call could not be prepared for review.")
            case names.CLAIM:
                note(f"The key's holder did not answer. {why}")
                return KeyAnswer(status="failed")
            case names.ACCEPT:
                note(f"The callback's result could not be checked. {why}")
                return Report(status="ok", text="[Its text is withheld, since it could not be checked.]")
            case names.SUBAGENT_RESULT:
                text = f"What the agent did could not be read. {why}"
                return SubagentResult(unsure=[text], text=text)
        return Finding(status="unknown", text=why)

    def _archive_ended(self) -> None:
        for call in self._calls:
            record, policy = call.record, call.policy
            if call.stage is not Stage.DONE or record.id in self._archived:
                continue
            self._archived.add(record.id)
            if not (
                policy
                and (record.requests or (policy.effect != "read" and (record.attempts or record.findings)))
            ):
                continue
            self._archives = workflow.patched(f"archive-{self._unarchived}")
            self._unarchived += not self._archives
            if self._archives:
                ended_at = record.started_at + (record.duration or timedelta(0))
                ended = AuditRecord(
                    ended_at=ended_at, run=self._journal.origin, effect=policy.effect, call=record
                )
                self.archiving.append(asyncio.create_task(_archive(ended.workflow_id)))


def _start(call: OpenCall) -> "asyncio.Future[Any]":
    assert call.policy is not None
    if call.stage is Stage.DELEGATED:
        return asyncio.create_task(_run_child(call.record.child))
    name, suffix, result = _ACTIVITIES.get(call.stage, (call.record.tool, "", Report))
    kinds, is_effect = (
        workflow.ActivityCancellationType,
        call.stage is Stage.RUNNING and call.policy.effect != "read",
    )
    return workflow.start_activity(
        name,
        activity_id=call.record.id + suffix,
        result_type=result,
        start_to_close_timeout=call.policy.timeout,
        cancellation_type=kinds.WAIT_CANCELLATION_COMPLETED if is_effect else kinds.TRY_CANCEL,
    )


async def _run_child(id: str | None) -> ChildEnded:
    with suppress(FailureError):
        await workflow.execute_child_workflow(names.WORKFLOW, id=id)
    return ChildEnded()


async def _archive(id: str) -> None:
    with suppress(FailureError):
        await workflow.start_child_workflow(
            names.ARCHIVE_WORKFLOW, id=id, cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON
        )


async def _signal(parent: str) -> None:
    with suppress(FailureError):
        await workflow.get_external_workflow_handle(parent).signal(names.CHILD)
