"""Reaching the lock of a limit or a budget."""

import asyncio
from datetime import timedelta
from typing import cast
from weakref import WeakValueDictionary

from temporalio import activity
from temporalio.client import (
    Client,
    WithStartWorkflowOperation,
    WorkflowExecutionStatus,
    WorkflowQueryFailedError,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.keys import parts_of
from toolbridge.records.quotas import (
    Holder,
    Quota,
    QuotaAnswer,
    QuotaAnswers,
    QuotaChange,
    QuotaChanges,
    QuotaUse,
    Standing,
    Tally,
)
from toolbridge.records.text import clip
from toolbridge.settings import Settings
from toolbridge.temporal.finding import if_found
from toolbridge.temporal.labels import label, unformatted
from toolbridge.temporal.priorities import CALL_PRIORITY
from toolbridge.temporal.updates import update_running, update_with_start
from toolbridge.tools.limit import Budget, Limit
from toolbridge.workflows.locks.quota import QuotaLock
from toolbridge.workflows.run.workflow import AgentRun

_PATIENCE = timedelta(seconds=20)
_AT_ONCE = 100
_ENDED_BY_ITSELF = (WorkflowExecutionStatus.COMPLETED, WorkflowExecutionStatus.CONTINUED_AS_NEW)


def quota_of(declared: Limit | Budget, tenant: str | None, per: object) -> Quota:
    """`per` is what that hook gave, if there is one."""
    spelt = None
    if declared.per:
        parts = parts_of("per", per)
        spelt = (
            parts[0]
            if len(parts) == 1 and len(parts[0]) <= 200
            else f"{clip(', '.join(parts), 200)} #{digest(parts)[:12]}"
        )
    return Quota(
        kind="limit" if isinstance(declared, Limit) else "budget",
        name=declared.name,
        tenant=None if declared.shared else tenant,
        shared=declared.shared,
        per=spelt,
    )


def lock_id(settings: Settings, quota: Quota) -> str:
    """Deployments in a namespace are told apart by their queue prefix."""
    return f"toolbridge-{quota.kind}-{digest(settings.queue_prefix, quota.id)[:32]}"


async def quota_uses(temporal: Client, settings: Settings) -> list[QuotaUse]:
    """From the locks' memos, so it needs no worker."""
    found: list[QuotaUse] = []
    async for lock in temporal.list_workflows(f"WorkflowType = '{names.QUOTA_WORKFLOW}' AND {names.IS_OPEN}"):
        use = await lock.memo_value(names.QUOTA_MEMO, None, type_hint=QuotaUse)
        if use and lock.id == lock_id(settings, use):
            found.append(use)
    return sorted(found, key=lambda use: (use.kind, use.name, use.tenant or "", use.per or ""))


async def change_quota(settings: Settings, change: QuotaChange) -> QuotaAnswer:
    """In an activity."""
    temporal, id = activity.client(), lock_id(settings, change.hold.quota)
    line = _lines.setdefault((temporal, id), _Line(temporal, id, settings.task_queue))
    return await line.send(change)


class _Line:
    """A workflow takes ten updates at once, so each process has one under way, with all that has gathered."""

    def __init__(self, temporal: Client, id: str, queue: str) -> None:
        self._lock, self._temporal, self._queue = temporal.get_workflow_handle(id), temporal, queue
        self._waiting: list[tuple[QuotaChange, asyncio.Future[QuotaAnswer]]] = []
        self._sending: asyncio.Task[None] | None = None

    async def send(self, change: QuotaChange) -> QuotaAnswer:
        answer: asyncio.Future[QuotaAnswer] = asyncio.get_running_loop().create_future()
        self._waiting.append((change, answer))
        self._sending = self._sending or asyncio.create_task(self._send_all())
        return await answer

    async def _send_all(self) -> None:
        while batch := self._waiting[:_AT_ONCE]:
            del self._waiting[:_AT_ONCE]
            try:
                async with asyncio.timeout(_PATIENCE.total_seconds()):
                    answers = await self._update(QuotaChanges(changes=[change for change, _ in batch]))
            except Exception as error:
                for _, waiter in batch:
                    if not waiter.done():
                        waiter.set_exception(error)
            else:
                for (_, waiter), answer in zip(batch, answers.answers, strict=True):
                    if not waiter.done():
                        waiter.set_result(answer)
        self._sending = None

    async def _update(self, changes: QuotaChanges) -> QuotaAnswers:
        with if_found():
            return cast(QuotaAnswers, await update_running(self._lock, QuotaLock.change, [changes]))
        hold = changes.changes[0].hold
        start = WithStartWorkflowOperation(
            QuotaLock.run,
            await self._left_behind() or Tally(quota=hold.quota, caps=hold.caps),
            id=self._lock.id,
            priority=CALL_PRIORITY,  # calls and turns wait for it, so it must not wait behind new runs
            task_queue=self._queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            static_summary=label(unformatted(f"Counts the {hold.quota.kind} {hold.quota.name}")),
        )
        return cast(QuotaAnswers, await update_with_start(self._temporal, start, QuotaLock.change, [changes]))

    async def _left_behind(self) -> Tally | None:
        """What a lock knew that was terminated or cancelled."""
        with if_found(queried=True):
            described = await self._lock.describe()
            if described.close_time and described.status not in _ENDED_BY_ITSELF:
                return await self._lock.query(QuotaLock.whole)
        return None


_lines: WeakValueDictionary[tuple[Client, str], _Line] = WeakValueDictionary()


@activity.defn(name=names.CHECK_HOLDERS)
async def check_holders(reserved: QuotaChanges) -> QuotaChanges:
    """The changes that end the reservations of calls that never will."""
    changes = [change for change in reserved.changes if change.holder]
    standings = await asyncio.gather(*(_standing(change.holder) for change in changes if change.holder))
    endings = [
        change.model_copy(update={"action": "release" if standing == "clear" else "presume"})
        for change, standing in zip(changes, standings, strict=True)
        if standing != "open"
    ]
    return QuotaChanges(changes=endings)


async def _standing(holder: Holder) -> Standing:
    """The run's latest execution knows, unless the call has stayed behind in the one where it reserved."""
    for run_id in (None, holder.run_id):
        run = activity.client().get_workflow_handle(holder.workflow_id, run_id=run_id)
        was_cut_off = False
        try:
            described = await run.describe()
            if described.run_id == holder.run_id and not described.close_time:
                return "open"  # it settles its own calls, and a query would hold it up
            was_cut_off = described.close_time is not None and described.status not in _ENDED_BY_ITSELF
            standing = await run.query(AgentRun.standing, args=[holder, was_cut_off], rpc_timeout=_PATIENCE)
        except (RPCError, WorkflowQueryFailedError) as error:
            if isinstance(error, RPCError) and error.status is RPCStatusCode.NOT_FOUND:
                continue
            # Temporal can ask nothing of an execution that was ended before its first task.
            is_mute = isinstance(error, RPCError) and error.status is RPCStatusCode.FAILED_PRECONDITION
            return "acted" if is_mute and was_cut_off else "open"
        if standing:
            return "acted" if run_id and standing == "open" else standing
    return "acted"
