"""A run's events: a page of them, or live. How it was stopped from outside is added from its history."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError

from toolbridge.client.availability import Stall, through_outages, wait_out
from toolbridge.errors import Busy
from toolbridge.records.events import EndedEvent, Event, LiveEvent

from . import history_tail
from .status import progress_of
from .watch import STALL, Snapshot, watch

PAGE_EVENTS = 200
_FEWEST_EVENTS = 20


async def latest_page_start(seen: Snapshot) -> int:
    """Where the latest page begins. It is cut short rather than replay an earlier execution for its top."""
    first, end = (await progress_of(seen)).events or (0, 0)
    return max(end - PAGE_EVENTS, first if end - first >= _FEWEST_EVENTS else 0)


async def event_page(seen: Snapshot, before: int | None = None) -> list[Event]:
    """The latest events, or those before the one numbered `before`. A run's length adds no cost."""
    start = await latest_page_start(seen) if before is None else max(before - PAGE_EVENTS, 0)
    events = []
    async for event in recorded_events(seen, start):
        if before is not None and (event.seq or 0) >= before:
            break
        events.append(event)
    return events


async def recorded_events(seen: Snapshot, start: int) -> AsyncIterator[Event]:
    async for event in seen.execution.events(start):
        if event.kind == "ended" and seen.description.status is not WorkflowExecutionStatus.FAILED:
            event.by = await history_tail.canceller(seen)
        yield event
    if seen.description.status is WorkflowExecutionStatus.TERMINATED:
        progress = await progress_of(seen)
        if start <= (seq := progress.events[1] if progress.events else 0):
            last = await anext(history_tail.latest_first(seen))
            how = last.workflow_execution_terminated_event_attributes
            at, text = last.event_time.ToDatetime(UTC), termination_text(how.reason)
            yield EndedEvent(
                kind="ended", ending="terminated", at=at, seq=seq, text=text, by=how.identity or None
            )


def termination_text(reason: str) -> str:
    why = f": {reason.rstrip('.')}" if reason else ""
    return f"The run was terminated{why}. A call that was in flight may have happened."


async def live_events(
    temporal: Client, workflow_id: str, start: int, *, follow: bool
) -> AsyncIterator[Event]:
    told: dict[str, object] = {}
    behind, message_id = False, None
    async for seen in watch(temporal, workflow_id):
        seen.execution.patience = STALL.total_seconds()
        stall = None
        if seen.changed or behind:
            try:
                async for event in (_despite_outages if follow else recorded_events)(seen, start):
                    start, message_id = (event.seq or 0) + 1, event.message_id
                    if event.kind == "turn":
                        told["step"] = event.step
                    yield event
                behind = False
            except Busy:
                behind, stall = True, Stall.of_busy(seen.description.task_queue)
        if stall is None:
            stall = await (through_outages(temporal, seen.stall_in_tree) if follow else seen.stall_in_tree())
        text = await seen.live_text()
        if stall and stall != told.get("stall"):
            yield LiveEvent(kind="stalled", at=datetime.now(UTC), text=stall.text, busy=stall.busy)
        if text and text != told.get("text") and text.step != told.get("step"):
            yield LiveEvent(
                kind="text", at=datetime.now(UTC), step=text.step, text=text.text, message_id=message_id
            )
        told |= {"stall": stall, "text": text}
        if not (follow or behind):
            return


async def _despite_outages(seen: Snapshot, start: int) -> AsyncIterator[Event]:
    while True:
        try:
            async for event in recorded_events(seen, start):
                start = (event.seq or 0) + 1
                yield event
            return
        except RPCError as error:
            await wait_out(seen.temporal, error)
