"""Following a run by its description, which costs no Temporal action and needs no worker."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, timedelta
from functools import partial

from temporalio.api.enums.v1 import PendingActivityState, PendingWorkflowTaskState
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus

from toolbridge.client.availability import Stall, are_serving, explained, through_outages
from toolbridge.errors import NoSuchRun, ToolbridgeError
from toolbridge.records import names
from toolbridge.records.turns import LiveText
from toolbridge.temporal.presence import server_time

from .execution import Execution

logger = logging.getLogger("toolbridge")

STALL = timedelta(seconds=4)
_FIRST_PAUSE, _LIVE_PAUSE, _LONGEST_PAUSE = 0.02, 0.15, 1.0


@dataclass(frozen=True)
class Snapshot:
    """A run's latest execution, as Temporal describes it at one moment."""

    temporal: Client
    description: WorkflowExecutionDescription
    execution: Execution
    changed: bool = True

    @property
    def ended(self) -> bool:
        """A paused run is open, and so is one that is continuing as new."""
        status = self.description.status
        return (
            self.description.close_time is not None and status is not WorkflowExecutionStatus.CONTINUED_AS_NEW
        )

    @property
    def id(self) -> str:
        return self.description.id

    @property
    def position(self) -> tuple[str, int]:
        """While this stays the same, so does all that the run can be asked."""
        return self.description.run_id, self.description.history_length

    @property
    def children(self) -> list[str]:
        """The IDs of its sub-agents' runs that are open."""
        pending = self.description.raw_description.pending_children
        return [child.workflow_id for child in pending if child.workflow_type_name == names.WORKFLOW]

    async def stall(self) -> Stall | None:
        """Why the run has been waiting for a worker, if it has."""
        raw = self.description.raw_description
        task = raw.pending_workflow_task
        if task.attempt > 2:
            return Stall.of_failing()
        waiting = [
            (activity.activity_options.task_queue.name, activity.scheduled_time)
            for activity in raw.pending_activities
            if activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
            and activity.attempt == 1
        ]
        if task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED:
            waiting.append((self.description.task_queue, task.scheduled_time))
        if not waiting:
            return None
        late = await server_time(self.temporal) - STALL
        queues = sorted({queue for queue, since in waiting if since.ToDatetime(UTC) < late})
        main = self.description.task_queue  # its workers take reviews and effects from a queue beside it
        queues = [main if queue == names.calls_queue(main) else queue for queue in queues]
        for queue in queues:
            if not await are_serving(self.temporal, queue):
                return Stall.of_absent(queue)
        return Stall.of_busy(queues[0]) if queues else None

    async def stall_in_tree(self) -> Stall | None:
        """Its own, or else that of a sub-agent which it waits for."""
        stall = await self.stall()
        for child in self.children:
            with suppress(NoSuchRun), explained(self.temporal, child):  # it has yet to begin
                stall = stall or await (await snapshot(self.temporal, child)).stall_in_tree()
        return stall

    @property
    def under_way(self) -> list[str]:
        """The names of the activities that a worker is running for it."""
        return [
            activity.activity_type.name
            for activity in self.description.raw_description.pending_activities
            if activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
        ]

    async def live_text(self) -> LiveText | None:
        for activity in self.description.raw_description.pending_activities:
            wanted = activity.state != PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED
            if wanted and activity.activity_type.name == names.MODEL and activity.heartbeat_details.payloads:
                payloads = activity.heartbeat_details.payloads
                text: LiveText = (await self.description.data_converter.decode(payloads, [LiveText]))[0]
                return text
        return None


async def snapshot(temporal: Client, workflow_id: str) -> Snapshot:
    description = await temporal.get_workflow_handle(workflow_id).describe()
    if description.workflow_type != names.WORKFLOW:
        raise NoSuchRun(f"{workflow_id!r} is a workflow, but not a toolbridge run.")
    queue = description.task_queue if description.status is WorkflowExecutionStatus.RUNNING else None
    return Snapshot(temporal, description, Execution(temporal, workflow_id, description.run_id, queue))


async def watch(temporal: Client, workflow_id: str) -> AsyncIterator[Snapshot]:
    """Look often while the run moves and seldom while it waits, until it ends."""
    position, pause, look = None, _FIRST_PAUSE, partial(snapshot, temporal, workflow_id)
    while True:
        seen = await (through_outages(temporal, look) if position else look())
        raw = seen.description.raw_description
        changed = position != (position := seen.position)
        yield replace(seen, changed=changed)
        if seen.ended:
            return
        writing = any(activity.activity_type.name == names.MODEL for activity in raw.pending_activities)
        pause = _FIRST_PAUSE if changed else min(pause * 1.5, _LIVE_PAUSE if writing else _LONGEST_PAUSE)
        await asyncio.sleep(pause)


@contextmanager
def warning_of_stalls(temporal: Client, workflow_id: str, noun: str) -> Iterator[None]:
    """While the block waits for the run, log why it does not move."""

    async def keep_checking() -> None:
        pause, told = STALL.total_seconds() + 0.5, None
        while True:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 60)
            try:
                with explained(temporal, workflow_id):
                    stall = await (await snapshot(temporal, workflow_id)).stall_in_tree()
            except ToolbridgeError as error:
                stall = Stall(str(error))
            if stall and stall != told:
                logger.warning("%s %r is waiting. %s", noun, workflow_id, stall.text)
            told = stall

    checking = asyncio.create_task(keep_checking())
    try:
        yield
    finally:
        checking.cancel()
