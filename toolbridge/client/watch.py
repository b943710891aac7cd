"""Following a run by its description, which costs no Temporal action and needs no worker."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from temporalio.api.enums.v1 import PendingActivityState, PendingWorkflowTaskState
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus

from toolbridge.errors import NoSuchRun
from toolbridge.records import names
from toolbridge.records.turns import LiveText

from .execution import Execution

STALL = timedelta(seconds=4)
_FIRST_PAUSE, _LIVE_PAUSE, _LONGEST_PAUSE = 0.02, 0.15, 1.0


@dataclass(frozen=True)
class Snapshot:
    description: WorkflowExecutionDescription
    execution: Execution
    changed: bool = True

    @property
    def ended(self) -> bool:
        return self.description.status not in (
            WorkflowExecutionStatus.RUNNING,
            WorkflowExecutionStatus.CONTINUED_AS_NEW,
        )

    @property
    def stall(self) -> str | None:
        """What to tell someone whose run has been waiting for a worker."""
        raw, late = self.description.raw_description, datetime.now(UTC) - STALL
        task = raw.pending_workflow_task
        if task.attempt > 2:
            return "The workers fail on this run. Their logs say why; a missing encryption key is one cause."
        waiting = [
            (activity.activity_options.task_queue.name, activity.scheduled_time)
            for activity in raw.pending_activities
            if activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
            and activity.attempt == 1
        ]
        if task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED:
            waiting.append((self.description.task_queue, task.scheduled_time))
        for queue, since in waiting:
            if since.ToDatetime(UTC) < late:
                return no_worker(queue)
        return None

    async def live_text(self) -> LiveText | None:
        for activity in self.description.raw_description.pending_activities:
            if activity.activity_type.name == names.MODEL and activity.heartbeat_details.payloads:
                payloads = activity.heartbeat_details.payloads
                text: LiveText = (await self.description.data_converter.decode(payloads, [LiveText]))[0]
                return text
        return None


def no_worker(queue: str) -> str:
    return f"No worker is taking work from the queue {queue!r}. Start one with `toolbridge worker APP`."


async def snapshot(temporal: Client, workflow_id: str) -> Snapshot:
    description = await temporal.get_workflow_handle(workflow_id).describe()
    if description.workflow_type != names.WORKFLOW:
        raise NoSuchRun(f"{workflow_id!r} is a workflow, but not a toolbridge run.")
    closed = description.status is not WorkflowExecutionStatus.RUNNING
    return Snapshot(description, Execution(temporal, workflow_id, description.run_id, closed=closed))


async def watch(temporal: Client, workflow_id: str) -> AsyncIterator[Snapshot]:
    """Look often while the run moves and seldom while it waits, until it ends."""
    position, pause = None, _FIRST_PAUSE
    while True:
        seen = await snapshot(temporal, workflow_id)
        raw = seen.description.raw_description
        changed = position != (position := (seen.description.run_id, seen.description.history_length))
        yield Snapshot(seen.description, seen.execution, changed)
        if seen.ended:
            return
        writing = any(activity.activity_type.name == names.MODEL for activity in raw.pending_activities)
        pause = _FIRST_PAUSE if changed else min(pause * 1.5, _LIVE_PAUSE if writing else _LONGEST_PAUSE)
        await asyncio.sleep(pause)
