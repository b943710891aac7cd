"""What the end of a run's history tells without a worker: signals that wait, and who stopped the run."""

from collections.abc import AsyncIterator
from contextlib import suppress

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import WorkflowExecutionStatus

from toolbridge.errors import UnreadableRun
from toolbridge.records import names
from toolbridge.records.decisions import Decision
from toolbridge.records.runs import ChatMessage
from toolbridge.records.status import Backlog

from .watch import Snapshot


async def unread(seen: Snapshot) -> Backlog:
    """The signals that no worker has taken in, and any cancellation."""
    backlog = Backlog(cancelled_by=None if seen.ended else await canceller(seen))
    terminated = seen.description.status is WorkflowExecutionStatus.TERMINATED
    if not (terminated or seen.description.raw_description.HasField("pending_workflow_task")):
        return backlog
    async for event in latest_first(seen):
        if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
            break
        signal = event.workflow_execution_signaled_event_attributes
        decode, payloads = seen.temporal.data_converter.decode, signal.input.payloads
        backlog.closing |= signal.signal_name == names.CLOSE
        with suppress(ValueError, UnreadableRun):  # the run will refuse it, and say so
            if signal.signal_name == names.DECIDE and len(payloads) == 1:
                backlog.decisions[:0] = filter(None, await decode(payloads, [Decision]))
            elif signal.signal_name == names.SAY and len(payloads) == 1:
                backlog.messages[:0] = filter(None, await decode(payloads, [ChatMessage]))
    return backlog


async def canceller(seen: Snapshot) -> str | None:
    if seen.description.raw_description.workflow_extended_info.cancel_requested:
        async for event in latest_first(seen):
            if event.event_type == EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED:
                asked = event.workflow_execution_cancel_requested_event_attributes
                parent = asked.external_workflow_execution.workflow_id
                return f"the workflow {parent}" if parent else asked.identity or "someone"
        return "someone"  # Temporal holds the event back while a worker has the run's task
    return None


async def latest_first(seen: Snapshot) -> AsyncIterator[HistoryEvent]:
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=seen.temporal.namespace, execution=seen.description.raw_info.execution, maximum_page_size=20
    )
    while True:
        page = await seen.temporal.workflow_service.get_workflow_execution_history_reverse(
            request, retry=True
        )
        for event in page.history.events:
            yield event
        if not page.next_page_token:
            return
        request.next_page_token = page.next_page_token
