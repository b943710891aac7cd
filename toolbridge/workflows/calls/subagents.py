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
from toolbridge.records.children import Account, ChildNews, Parent
from toolbridge.records.runs import About, Start
from toolbridge.records.tasks import Report
from toolbridge.records.text import clip, compact_json, describe
from toolbridge.records.usage import Spend
from toolbridge.temporal.labels import run_summary
from toolbridge.workflows import activities
from toolbridge.workflows.run import billing
from toolbridge.workflows.run.visibility import attributes_for_child

from . import approval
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
    news: ChildNews | None = None
    account: Account | None = None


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
    promised = sum(c.subagent.allowance or 0 for c in calls if c.subagent and not c.subagent.account)
    unstarted = sum(call.subagent is None for call in calls)
    return (left - promised) / (unstarted if journal.exchange.settings.parallel_calls else 1)


def heard(call: CallMachine, news: ChildNews) -> None:
    """The child's requests and waits become part of this run's events."""
    journal, subagent = call.journal, call.state.subagent
    if not subagent or subagent.account or ((before := subagent.news) and news.order <= before.order):
        return
    news = news.completed_by(before)
    _settle_requests(call, news.settled, but={request.id for request in news.requests})
    subagent.news = news
    known = {request.id: request for request in before.requests} if before else {}
    for request in news.requests:
        if request.id not in known:
            journal.add("request", call_id=call.record.id, request=request)
        elif request.escalations != known[request.id].escalations:
            approval.tell_of_escalation(journal, call.record.id, request)
    for wait in news.waits:
        if not (before and wait in before.waits):
            journal.add("pending", call_id=call.record.id, wait=wait)


def _settle_requests(call: CallMachine, settled: dict[str, str], but: set[str]) -> None:
    subagent = call.state.subagent
    for request in subagent.news.requests if subagent and subagent.news else ():
        if request.id not in but:
            how = call.journal.state.settled[request.id] = settled.get(request.id, "It is no longer open.")
            call.journal.add("settled", call_id=call.record.id, request=request, text=how)


def _accounted(call: CallMachine, account: Account) -> None:
    """Only `ok` may be said of a call that had an effect, even if the child then stopped."""
    subagent = call.state.subagent
    assert subagent is not None
    _settle_requests(call, account.settled, but=set())
    billing.bill_child(call.journal, account.spend or (subagent.news.spend if subagent.news else Spend()))
    subagent.news, subagent.account = None, account
    call.journal.heed_guard(account.blocked)
    attempt = next(attempt for attempt in call.attempts if attempt.state == "open")
    if account.unsure:
        attempt.lose(call.policy, call.now(), account.text, may_be_running=False)
        attempt.may_land_until = call.now() + account.may_land_for
    elif account.answer is not None or account.effects:
        attempt.state, attempt.report = "happened", Report(status="ok", text=account.text)
    else:
        attempt.state = "not_happened"
    call.hand_back()


def ending(call: CallMachine) -> tuple[Outcome, str] | None:
    """A child that has ended is never started again, even if what it was doing did not happen."""
    if not (account := call.state.subagent and call.state.subagent.account):
        return None
    text = account.text + ("\nThose did not happen, as a person confirmed." if account.unsure else "")
    return "ok" if account.effects else "error", text


class ChildExecutor(Executor):
    """While it is at work the run does not continue as new, which would cut the child off."""

    def start(self) -> asyncio.Future[Any]:
        return asyncio.create_task(self._run())

    def resume(self, child: asyncio.Future[Any] | None) -> asyncio.Future[Any]:
        """For a child that was started before the run moved up to this format. `None` if it has ended."""
        return asyncio.create_task(self._account_of(child))

    async def _run(self) -> Account:
        child = None
        with suppress(FailureError):  # it was started before a reset
            child = await self._start_child()
        return await self._account_of(child)

    async def _account_of(self, child: asyncio.Future[Any] | None) -> Account:
        """How the child ended is not read here: its account says that, in every case."""
        if child:
            activities.ignore_outcome(child)
            await workflow.wait_condition(lambda: child.done() or bool(self.journal.halt))
            child.cancel()
            await workflow.wait_condition(child.done)
        account: Account = await self.start_activity(
            names.ACCOUNT,
            self.result_task(child=self.call.record.child),
            f"What did it do? {self.call.record.title}",
            result_type=Account,
            start_to_close_timeout=timedelta(minutes=3),
            retry_policy=_UNTIL_IT_HAS_ENDED,
        )
        return account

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
            ),
        )
        about = About.of(start, start.prompt or "")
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
        return Account(unsure=[why], text=why)


# What a child tells its parent of itself


def note_effects(call: CallMachine) -> None:
    run = call.journal.state
    if run.parent:
        run.acted = [*(run.acted or ()), *_effects_of(call.state)][-_EFFECTS_KEPT:]


def _effects_of(call: OpenCall) -> list[str]:
    record, account = call.record, call.subagent and call.subagent.account
    happened = [
        attempt for attempt in call.attempts if attempt.state == "happened" and attempt.origin != "other_run"
    ]
    if account and not (account.unsure and happened):
        return account.effects
    if happened and call.policy and call.policy.effect != "read":
        result = (
            happened[0].report.text if happened[0].report and happened[0].unguarded is None else "(not read)"
        )
        return [
            f"{describe(record.tool, happened[0].args or {}, 200)} gave: {clip(record.result or result, 300)}"
        ]
    return []


def account_of(journal: Journal, calls: list[OpenCall]) -> Account:
    """Its parent asks once it has ended, even by being terminated."""
    unfinished = [call for call in calls if call.stage is not Stage.DONE]
    account = Account(
        ending="it was terminated",
        effects=[*(journal.state.acted or ()), *(line for call in unfinished for line in _effects_of(call))],
        settled=dict(list(journal.state.settled.items())[-limits.CALLS_PER_TURN :]),
        spend=spent_so_far(journal, calls),
    )
    for call in unfinished:
        policy, states = call.policy, {attempt.state for attempt in call.attempts}
        if policy and policy.effect != "read" and "happened" not in states and states & {"open", "unknown"}:
            account.unsure.append(describe(call.record.tool, call.record.arguments, 200))
            account.may_land_for = max(account.may_land_for, policy.timeout + (policy.settle or timedelta(0)))
    for event in journal.events:
        if event.kind == "ended":
            account.ending = event.text
        elif event.kind == "answer" and (result := event.result).stopped == "done":
            account.answer = result.text if result.output is None else compact_json(result.output)
        elif event.kind == "answer":
            account.ending = f"it stopped as {event.result.stopped}"
    return account


def news_of(calls: list[OpenCall]) -> list[ChildNews]:
    return [call.subagent.news for call in calls if call.subagent and call.subagent.news]


def spent_so_far(journal: Journal, calls: list[OpenCall]) -> Spend:
    """With what the children that are still open have last reported."""
    return sum((news.spend for news in news_of(calls)), journal.state.spend.total)


RULES = {Stage.DELEGATED: Rule({Account: _accounted}, ChildExecutor)}
