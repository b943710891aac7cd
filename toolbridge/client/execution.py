"""Asking one execution of a run about itself, whether or not a worker is up."""

from collections.abc import AsyncIterator, Callable
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowHistory, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    Replayer,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from toolbridge.errors import ToolbridgeError
from toolbridge.records import names
from toolbridge.records.events import Event, EventPage
from toolbridge.records.runs import About
from toolbridge.temporal.encryption import require_key
from toolbridge.workflows.run import AgentRun

from .listing import memo

T = TypeVar("T")
_WORKER_PATIENCE = timedelta(seconds=3)


class Execution:
    """A worker answers for an open execution. A closed one, or one with no worker, is replayed here:
    the workflow holds no user code, so a client can run it as well as a worker can.
    """

    def __init__(self, temporal: Client, workflow_id: str, run_id: str, *, closed: bool) -> None:
        self._temporal = temporal
        self._handle = temporal.get_workflow_handle(workflow_id, run_id=run_id)
        self._replica: AgentRun | None = None
        self.replayed = False
        self._closed = closed

    async def ask(self, query: Callable[..., T], *args: object) -> T | None:
        """`None` if no worker has ever run it."""
        if not (self._closed or self.replayed):
            try:
                return await self._query(query, args, _WORKER_PATIENCE)
            except (RPCError, WorkflowQueryFailedError):
                pass
        if not self.replayed:
            try:
                self._replica = await self.replay()
            except workflow.NondeterminismError:  # a newer worker wrote it
                return await self._query_newer(query, args)
            self.replayed = True
        return query(self._replica, *args) if self._replica else None

    async def _query(self, query: Callable[..., T], args: tuple[object, ...], patience: timedelta) -> T:
        answer: T = await self._handle.query(query, args=args, rpc_timeout=patience)
        return answer

    async def _query_newer(self, query: Callable[..., T], args: tuple[object, ...]) -> T:
        try:
            return await self._query(query, args, 5 * _WORKER_PATIENCE)
        except (RPCError, WorkflowQueryFailedError) as error:
            raise ToolbridgeError(
                "This version of toolbridge cannot read the run, and no worker answers. Upgrade it."
            ) from error

    async def replay(self) -> AgentRun | None:
        events = list((await self._handle.fetch_history()).events)
        kinds = [event.event_type for event in events]
        if EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED not in kinds:
            # If it has only just continued as new, it stands where the execution before it ended.
            before = self.sibling(
                events[0].workflow_execution_started_event_attributes.continued_execution_run_id
            )
            return await before.replay() if before else None
        # Only what a worker has acted on: a decision that none has seen is not yet judged.
        end = len(kinds) - kinds[::-1].index(EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED)
        while end < len(events) and _is_command(events[end]):
            end += 1
        await self._require_readable(events[:end])
        capture = _Capture()
        replayer = Replayer(
            workflows=[AgentRun],
            data_converter=self._temporal.data_converter,
            interceptors=[capture],
            debug_mode=True,  # no deadlock timer: a busy machine would trip it, and nothing retries a read
        )
        await replayer.replay_workflow(WorkflowHistory(self._handle.id, events[:end]))
        return capture.run

    async def _require_readable(self, events: list[HistoryEvent]) -> None:
        """The replayer would bury a missing key or codec in a failed task."""
        started = events[0].workflow_execution_started_event_attributes
        await memo(self._temporal, started.memo, names.ABOUT_MEMO, About)
        for event in events:
            for payload in _payloads(event):
                require_key(payload, self._temporal.data_converter.payload_codec)

    async def events(self, start: int) -> AsyncIterator[Event]:
        """From `start`, beginning in earlier executions if it lies there."""
        chain: list[tuple[Execution, EventPage]] = []
        execution: Execution | None = self
        while execution:
            try:
                page = await execution.ask(AgentRun.events, start)
            except RPCError as error:
                if not chain or error.status is not RPCStatusCode.NOT_FOUND:
                    raise
                break  # past the namespace's retention
            if page is None:
                break
            chain.append((execution, page))
            execution = execution.sibling(page.previous_run_id) if page.first > start else None
        while chain:
            execution, page = chain.pop()
            while page:
                for event in page.events:
                    yield event
                page = await execution.ask(AgentRun.events, (event.seq or 0) + 1) if page.more else None

    def sibling(self, run_id: str | None) -> "Execution | None":
        return Execution(self._temporal, self._handle.id, run_id, closed=True) if run_id else None


def _attribute(event: Any, name: str) -> Any:
    return getattr(getattr(event, event.WhichOneof("attributes")), name, None)


def _is_command(event: Any) -> bool:
    return bool(_attribute(event, "workflow_task_completed_event_id"))


def _payloads(event: Any) -> Any:
    return getattr(_attribute(event, "input") or _attribute(event, "result"), "payloads", ())


class _Capture(Interceptor):
    run: AgentRun | None = None

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        capture = self

        class Inbound(WorkflowInboundInterceptor):
            async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
                capture.run = workflow.instance()
                return await super().execute_workflow(input)

        return Inbound
