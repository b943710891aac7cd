"""The sub-agent machine: running an agent as a child workflow, hearing from it, and taking its result."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from temporalio import workflow
from temporalio.common import RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ActivityError, FailureError

from toolbridge.records import limits, names
from toolbridge.records.base import Record, digest
from toolbridge.records.calls import Outcome
from toolbridge.records.children import Parent, SubagentResult, SubagentUpdate
from toolbridge.records.runs import About, Start
from toolbridge.records.tasks import Report
from toolbridge.records.text import clip, compact_json, describe
from toolbridge.records.usage import Spend
from toolbridge.temporal.labels import run_summary
from toolbridge.workflows import activities
from toolbridge.workflows.run import billing
from toolbridge.workflows.run.visibility import attributes_for_child

from . import requests, untrusted
from .stages import Executor, Rule, Stage
from .verdict import AttemptState

if TYPE_CHECKING:
    from toolbridge.workflows.run.journal import Journal

    from .machine import CallMachine, OpenCall

_UNTIL_IT_HAS_ENDED = RetryPolicy(maximum_attempts=3000, maximum_interval=timedelta(seconds=30))  # a day
_EFFECTS_KEPT = 200


class SubagentState(Record):
    allowance: Decimal | None = None
    """Its share of `max_cost`."""
    update: SubagentUpdate | None = None
    result: SubagentResult | None = None


def begin(call: CallMachine, attempt: AttemptState) -> None:
    """The call has passed the checks that every call must. The child's whole run is now its attempt."""
    journal, record, agent = call.journal, call.record, call.policy.agent or ""
    allowance = _allowance(journal)
    if journal.halt:
        attempt.report = Report(status="not_started")
    elif not record.arguments["task"].strip():
        attempt.report = Report(status="refused", text="Not run: the task is empty.")
    elif allowance is not None and allowance <= 0:
        attempt.report = Report(status="refused", text="Not run: the limit on cost is reached.")
    else:
        # The same in every execution, so that Temporal itself refuses a second start.
        place = digest(journal.workflow_id, journal.first_run_id, record.id)[:12]
        parent = journal.workflow_id.encode()[:90].decode(errors="ignore")
        record.child, call.state.subagent = (
            f"{parent}.{agent[:20]}-{place}",
            SubagentState(allowance=allowance),
        )
        call.enter(Stage.DELEGATED)
        return journal.add("child", call_id=record.id, child=record.child, text=agent)
    attempt.state = "not_happened"
    return call.hand_back()


def _allowance(journal: Journal) -> Decimal | None:
    """For the next child: an equal share of what no other child has been promised."""
    if (left := billing.cost_left(journal)) is None:
        return None
    calls = [
        call for call in journal.state.calls if call.policy and call.policy.agent and not call.record.outcome
    ]
    promised = sum(c.subagent.allowance or 0 for c in calls if c.subagent and not c.subagent.result)
    unstarted = sum(call.subagent is None for call in calls)
    return (left - promised) / (unstarted if journal.exchange.settings.parallel_calls else 1)


def heard(call: CallMachine, update: SubagentUpdate) -> None:
    """The child's requests and waits become part of this run's events."""
    journal, subagent = call.journal, call.state.subagent
    if not subagent or subagent.result or ((before := subagent.update) and update.order <= before.order):
        return
    update = update.completed_by(before)
    _settle_requests(call, update.settled, but={request.id for request in update.requests})
    subagent.update = update
    known = {request.id: request for request in before.requests} if before else {}
    for request in update.requests:
        if request.id not in known:
            journal.add("request", call_id=call.record.id, request=request)
        elif request.escalations != known[request.id].escalations:
            requests.tell_of_escalation(journal, call.record.id, request)
    for wait in update.waits:
        if before and wait in before.waits:
            continue
        if wait.paused:
            call.note(f"{wait.tool} waits: {wait.note}")
        else:
            journal.add("pending", call_id=call.record.id, wait=wait)


def _settle_requests(call: CallMachine, settled: dict[str, str], but: set[str]) -> None:
    subagent = call.state.subagent
    for request in subagent.update.requests if subagent and subagent.update else ():
        if request.id not in but:
            how = call.journal.state.settled[request.id] = settled.get(request.id, "It is no longer open.")
            call.journal.add("settled", call_id=call.record.id, request=request, text=how)


def _result_arrived(call: CallMachine, result: SubagentResult) -> None:
    """Only `ok` may be said of a call that had an effect, even if the child then stopped."""
    subagent = call.state.subagent
    assert subagent is not None
    _settle_requests(call, result.settled, but=set())
    billing.bill_child(call.journal, result.spend or (subagent.update.spend if subagent.update else Spend()))
    subagent.update, subagent.result = None, result
    call.journal.heed_guard(result.blocked)
    attempt = next(attempt for attempt in call.attempts if attempt.state == "open")
    if result.unsure:
        attempt.lose(call.policy, call.now(), result.text, may_be_running=False)
        attempt.may_land_until = call.now() + result.may_land_for
    elif result.answer is not None or result.effects:
        attempt.state, attempt.report = "happened", Report(status="ok", text=result.text)
    else:
        attempt.state = "not_happened"
    call.hand_back()


def ending(call: CallMachine) -> tuple[Outcome, str] | None:
    """A child that has ended is never started again, even if what it was doing did not happen."""
    if not (result := call.state.subagent and call.state.subagent.result):
        return None
    text = result.text + ("\nThose did not happen, as a person confirmed." if result.unsure else "")
    return "ok" if result.effects else "error", text


class ChildExecutor(Executor):
    """While it is at work the run does not continue as new, which would cut the child off."""

    def start(self) -> asyncio.Future[Any]:
        return asyncio.create_task(self._run())

    def resume(self, child: asyncio.Future[Any] | None) -> asyncio.Future[Any]:
        """For a child that was started before the run moved up to this format. `None` if it has ended."""
        return asyncio.create_task(self._result_of(child))

    async def _run(self) -> SubagentResult:
        child = None
        with suppress(FailureError):  # it was started before a reset
            child = await self._start_child()
        return await self._result_of(child)

    async def _result_of(self, child: asyncio.Future[Any] | None) -> SubagentResult:
        """How the child ended is not read here: its result says that, in every case."""
        if child:
            activities.ignore_outcome(child)
            await workflow.wait_condition(lambda: child.done() or bool(self.journal.halt))
            child.cancel()
            await workflow.wait_condition(child.done)
        result: SubagentResult = await self.start_activity(
            names.SUBAGENT_RESULT,
            self.result_task(child=self.call.record.child),
            f"What did it do? {self.call.record.title}",
            result_type=SubagentResult,
            start_to_close_timeout=timedelta(minutes=3),
            retry_policy=_UNTIL_IT_HAS_ENDED,
        )
        return result

    async def _start_child(self) -> asyncio.Future[Any]:
        journal, run, record, subagent = (
            self.journal,
            self.journal.state,
            self.call.record,
            self.call.state.subagent,
        )
        start = Start(
            format=names.FORMAT,
            agent=self.call.policy.agent or "",
            by=run.started_by,
            prompt=record.arguments["task"],
            context=run.context,
            max_cost=subagent.allowance if subagent else None,
            files=run.files and run.files[-limits.FILES_AT_ONCE :],
            parent=Parent(
                workflow_id=journal.workflow_id,
                call_id=record.id,
                tree=run.released.tree,
                deadline=journal.exchange.deadline,
                root=(run.parent.root or run.parent.workflow_id) if run.parent else None,
                agents=[run.active_agent, *((run.parent and run.parent.agents) or ())],
                exposure=untrusted.for_subagent(run),
            ),
        )
        about = About.of(start)
        return await workflow.start_child_workflow(
            names.WORKFLOW,
            start,
            id=record.child,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            # The default terminates the child, which would lose an effect in flight and any call in doubt.
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            memo={names.ABOUT_MEMO: about},
            search_attributes=attributes_for_child(journal, start.agent),
            static_summary=run_summary(about),
        )

    def failed(self, error: ActivityError) -> object:
        why = f"What the agent did could not be read. {activities.why(error)}"
        return SubagentResult(unsure=[why], text=why)


# What a child tells its parent of itself


def note_effects(call: CallMachine) -> None:
    """A saga's steps are noted once it has ended, since until then they may be undone."""
    run = call.journal.state
    if run.parent and not call.record.saga:
        members = [each for each in run.calls if call.record.id in (each.record.id, each.record.saga)]
        run.acted = [*(run.acted or ()), *(line for each in members for line in _effects_of(each))][
            -_EFFECTS_KEPT:
        ]


def _effects_of(call: OpenCall) -> list[str]:
    record, result = call.record, call.subagent and call.subagent.result
    happened = [
        attempt for attempt in call.attempts if attempt.state == "happened" and attempt.origin != "other_run"
    ]
    if result and not (result.unsure and happened):
        return result.effects
    if (
        happened
        and call.policy
        and call.policy.effect != "read"
        and not (record.undoes or record.outcome == "undone")
    ):
        gave = (
            happened[0].report.text if happened[0].report and happened[0].unguarded is None else "(not read)"
        )
        return [
            f"{describe(record.tool, happened[0].args or {}, 200)} gave: {clip(record.result or gave, 300)}"
        ]
    return []


def result_for_parent(journal: Journal, calls: list[OpenCall]) -> SubagentResult:
    """Its parent asks once it has ended, even by being terminated."""
    open_ids = {call.record.id for call in calls if call.stage is not Stage.DONE}
    unfinished = [call for call in calls if open_ids & {call.record.id, call.record.saga}]
    result = SubagentResult(
        ending="it was terminated",
        effects=[*(journal.state.acted or ()), *(line for call in unfinished for line in _effects_of(call))],
        settled=dict(list(journal.state.settled.items())[-limits.CALLS_PER_TURN :]),
        spend=spent_so_far(journal, calls),
        exposure=untrusted.exposure_after(journal, calls),
    )
    result.untrusted = result.exposure is not None or None
    for call in unfinished:
        policy, states = call.policy, {attempt.state for attempt in call.attempts}
        if policy and policy.effect != "read" and "happened" not in states and states & {"open", "unknown"}:
            result.unsure.append(describe(call.record.tool, call.record.arguments, 200))
            result.may_land_for = max(result.may_land_for, policy.timeout + (policy.settle or timedelta(0)))
    for event in journal.events:
        if event.kind == "ended":
            result.ending = event.text
        elif event.kind == "answer" and (last := event.result).stopped == "done":
            result.answer = last.text if last.output is None else compact_json(last.output)
        elif event.kind == "answer":
            result.ending = f"it stopped as {event.result.stopped}"
    if journal.was_reset and result.answer is None:
        result.unsure.append("whatever it did before it was reset")
    return result


def is_awaited(child: str, calls: list[OpenCall]) -> bool:
    """A reset can leave a child running whose call has not begun, or bring back one whose result was read."""
    return any(call.record.child == child and call.stage is Stage.DELEGATED for call in calls)


def updates_of(calls: list[OpenCall]) -> list[SubagentUpdate]:
    return [call.subagent.update for call in calls if call.subagent and call.subagent.update]


def last_reported(calls: list[OpenCall]) -> dict[str, Spend]:
    """What each child that has no result yet last said that it had spent, by its run's ID."""
    return {
        call.record.child: call.subagent.update.spend if call.subagent.update else Spend()
        for call in calls
        if call.record.child and call.subagent and not call.subagent.result
    }


def spent_so_far(journal: Journal, calls: list[OpenCall]) -> Spend:
    """With what the children that are still open have last reported."""
    return sum((update.spend for update in updates_of(calls)), journal.state.spend.total)


RULES = {Stage.DELEGATED: Rule({SubagentResult: _result_arrived}, ChildExecutor)}
