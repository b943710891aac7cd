"""Getting the outcome of an effect to its run, even after Temporal has given the attempt up.

Temporal's SDK drops a result that the server no longer wants, and does not say so. So an effect's activity is
completed through the client, and a result that is refused goes to the run as a signal.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowQueryFailedError
from temporalio.converter import ActivitySerializationContext
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from toolbridge.activities.archive import amend
from toolbridge.activities.runtime.quotas import change_quota
from toolbridge.activities.runtime.registry import Registry
from toolbridge.activities.runtime.user_code import fault_of
from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.keys import REMEMBERED_CHARS, REMEMBERED_FOR, KeyChange
from toolbridge.records.quotas import QuotaChange
from toolbridge.records.tasks import LateReport, Report, ToolTask
from toolbridge.records.text import cut
from toolbridge.records.undo import kept_with_key
from toolbridge.workflows.run.workflow import AgentRun

from .idempotency import KeyLockClient

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 15 * 60
_RPC_TIMEOUT = timedelta(seconds=10)
_KNOWN = ("ok", "pending", "refused", "not_started")


class Delivery(Interceptor):
    """The outermost of a worker's interceptors, so that the others see an ordinary activity."""

    def __init__(self, registry: Registry, count_contradiction: Callable[[str], None]) -> None:
        self._registry, self._count_contradiction = registry, count_contradiction
        self._awaited: set[asyncio.Task[None]] = set()

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Delivering(next, self)

    def when_known(self, task: ToolTask, eventual: Awaitable[Report | None]) -> None:
        """For a tool that is still running after its activity has ended."""

        async def deliver() -> None:
            if report := await eventual:
                await self._signal(task, report)

        self._awaited.add(waiting := asyncio.create_task(deliver()))
        waiting.add_done_callback(self._awaited.discard)

    async def complete(self, task: ToolTask, report: Report) -> None:
        info = activity.info()
        context = ActivitySerializationContext(
            namespace=info.namespace,
            workflow_id=info.workflow_id,
            workflow_type=info.workflow_type,
            activity_type=info.activity_type,
            activity_id=info.activity_id,
            activity_task_queue=info.task_queue,
            is_local=False,
        )
        handle = activity.client().get_async_activity_handle(task_token=info.task_token).with_context(context)
        if (
            not await _accepted(lambda: handle.complete(report, rpc_timeout=_RPC_TIMEOUT))
            and report.status in _KNOWN
        ):
            # A refusal for a stricter declaration is no ending: the call must go back to its gate.
            held_back = report.stricter or report.paused
            await self._signal(task, Report(status="not_started", text=report.text) if held_back else report)

    async def _signal(self, task: ToolTask, report: Report) -> None:
        late = LateReport(
            first_run_id=task.scope.first_run_id,
            call_id=task.call_id,
            attempt=task.attempt,
            started_at=task.started_at,
            args_digest=digest(task.args),
            report=report,
        )
        fields = {"toolbridge": {"tool": task.tool, "attempt": task.attempt, "status": report.status}}
        logger.warning("late result", extra=fields)
        run = activity.client().get_workflow_handle(activity.info().workflow_id or "")
        heard = await _accepted(lambda: run.signal(names.LATE, late, rpc_timeout=_RPC_TIMEOUT))
        await _accepted(lambda: self._commit_key(task, report))
        await _accepted(lambda: self._count_in_limits(task, report))
        finding = late.finding()
        with suppress(RPCError, WorkflowQueryFailedError):  # only the run knows what people have said
            finding = await run.query(AgentRun.finding, late, rpc_timeout=_RPC_TIMEOUT)
        if record_id := task.record_id:
            await _accepted(
                lambda: amend(activity.client(), record_id, finding.model_copy(update={"raw": report.raw}))
            )
        if not heard:
            logger.warning("late result: its run has ended, or cannot be reached", extra=fields)
            if finding.contradicts:
                logger.error("late result contradicts", extra=fields)
                self._count_contradiction(task.scope.agent)

    async def _count_in_limits(self, task: ToolTask, report: Report) -> None:
        for hold in (task.holds or ()) if report.status == "ok" else ():
            with suppress(TimeoutError):
                await change_quota(self._registry.settings, QuotaChange(action="landed", hold=hold))

    async def _commit_key(self, task: ToolTask, report: Report) -> None:
        """The call may have ended, and even have freed its key on a person's word."""
        tool = self._registry.tool(task.scope.agent, task.tool)
        if report.status == "ok" and task.key and task.claimant:
            change = KeyChange(
                action="landed",
                claimant=task.claimant,
                remember=(tool and tool.declaration.remember) or REMEMBERED_FOR,
                at=datetime.now(UTC),
                result=cut(report.text, REMEMBERED_CHARS),
                raw=kept_with_key(report.raw),
                salt=task.salt,
                untrusted=report.untrusted,
            )
            with suppress(TimeoutError):  # no worker serves the lock yet, and Temporal may still pass it on
                await KeyLockClient(activity.client(), self._registry.settings, task.tool, task.key).change(
                    change
                )


class _Delivering(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, delivery: Delivery) -> None:
        super().__init__(next)
        self._delivery = delivery

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        task = input.args[0] if input.args else None
        if not (
            isinstance(task, ToolTask)
            and task.effect != "read"
            and activity.info().activity_type == task.tool
        ):
            return await self.next.execute_activity(input)
        try:
            report = await self.next.execute_activity(input)
        except Exception as error:
            if isinstance(error, ApplicationError) and error.type == Report.__name__:
                raise
            # Another interceptor raised this. It must be final, or Temporal would retry a paused activity.
            raise ApplicationError(fault_of(error), type="InterceptorError", non_retryable=True) from error
        delivering = asyncio.create_task(self._delivery.complete(task, report))
        while not delivering.done():
            # Temporal cancels an activity that it has given up, and the report must still be delivered.
            with suppress(asyncio.CancelledError):
                await asyncio.shield(delivering)
        return activity.raise_complete_async()


async def _accepted(send: Callable[[], Awaitable[None]]) -> bool:
    """Sent again through an outage. False if Temporal no longer wants it, or never answers."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while True:
                try:
                    await send()
                    return True
                except RPCError as error:
                    if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
                        break
                await asyncio.sleep(1)
    return False
