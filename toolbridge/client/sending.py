"""Sending a run a signal without ever filling its history, which would make Temporal terminate it.

A signal is kept while no worker runs, so only its sender can hold it back. A run empties its history by
continuing as new, but not while it has a payment or a sub-agent in flight, or no worker.
"""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from weakref import WeakValueDictionary

from temporalio.api.enums.v1 import PendingWorkflowTaskState
from temporalio.api.workflowservice.v1 import SignalWorkflowExecutionRequest
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.errors import Busy
from toolbridge.records import names
from toolbridge.records.base import Record

from .availability import are_serving
from .reading import history_tail
from .reading.watch import Snapshot, snapshot

SMALL_BYTES = 2_000
"""Temporal takes 10,000 signals in one execution, and that many of this size leave room to spare."""
# Temporal's limits are 50 MiB and 51,200 events. The run stores a completion twice, and has its own work.
_ROOM = 12_000_000, 15_000
_ROOM_FOR_SMALL_ANSWERS = 36_000_000, 35_000  # so that a flood of messages keeps out no decision
_SECONDS_FOR_ROOM = 30
_turns: WeakValueDictionary[tuple[object, str], asyncio.Lock] = WeakValueDictionary()

Check = Callable[[Snapshot], Awaitable[bool]]
"""Raises if the signal would be refused, and gives False if the run has it already."""


async def send(seen: Snapshot, signal: str, record: Record, check: Check | None = None) -> Snapshot | None:
    """Gives the execution that has the signal, or `None` if the run has ended."""
    is_large = len(record.to_json()) > SMALL_BYTES
    urgent = not is_large and (signal != names.SAY or getattr(record, "interrupt", False))
    turn = _turns.setdefault((asyncio.get_running_loop(), seen.id), asyncio.Lock())
    async with turn if is_large or check else nullcontext():
        if is_large or check:  # others in this process may have sent since
            seen = await snapshot(seen.temporal, seen.id)
        gives_up = time.monotonic() + _SECONDS_FOR_ROOM
        while not seen.ended:
            if check and not await check(seen):
                return seen
            if _has_room(seen, *(_ROOM_FOR_SMALL_ANSWERS if urgent else _ROOM)):
                if await _signal(seen, signal, record, contested=is_large):
                    return seen
            elif time.monotonic() < gives_up and await are_serving(
                seen.temporal, seen.description.task_queue
            ):
                await asyncio.sleep(0.2)
            else:
                raise Busy(
                    f"The run {seen.id!r} has been sent as much as it can hold until a worker has caught up "
                    "and its work in flight has ended. This was not sent. Send it again later."
                )
            seen = await snapshot(seen.temporal, seen.id)
    return None


def _has_room(seen: Snapshot, size: int, events: int) -> bool:
    info = seen.description.raw_info
    return info.history_size_bytes < size and info.history_length < events


async def _signal(seen: Snapshot, signal: str, record: Record, *, contested: bool) -> bool:
    """Temporal drops a signal whose request ID it has seen. So of the senders of large signals that saw the
    same history, only one gets through, and the others look again.
    """
    temporal, info = seen.temporal, seen.description.raw_info
    context = WorkflowSerializationContext(namespace=temporal.namespace, workflow_id=seen.id)
    request = SignalWorkflowExecutionRequest(
        namespace=temporal.namespace,
        workflow_execution=info.execution,
        signal_name=signal,
        input=await temporal.data_converter.with_context(context).encode_wrapper([record]),
        identity=temporal.identity,
        request_id=f"{info.execution.run_id}-{info.history_length}" if contested else uuid.uuid4().hex,
    )
    try:
        await temporal.workflow_service.signal_workflow_execution(request, retry=True)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
        return False  # it has ended, or continued as new
    return not contested or await _arrived(seen, request)


async def _arrived(seen: Snapshot, sent: SignalWorkflowExecutionRequest) -> bool:
    execution = seen.temporal.get_workflow_handle(seen.id, run_id=seen.description.run_id)
    task = (await execution.describe()).raw_description.pending_workflow_task
    # History does not show a signal until the workflow task that was under way has ended.
    if task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_STARTED:
        while (await execution.describe()).raw_description.pending_workflow_task == task:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    async for event in history_tail.latest_first(seen):
        if event.event_id <= seen.description.history_length:
            break
        if event.workflow_execution_signaled_event_attributes.input == sent.input:
            return True
    return False
