"""Asking one execution of a run about itself, whether or not a worker is up."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, MutableMapping
from contextlib import suppress
from datetime import timedelta
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from cachetools import TTLCache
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

from toolbridge.client.availability import Stall, are_serving
from toolbridge.client.search.listing import memo
from toolbridge.errors import Busy, ToolbridgeError
from toolbridge.records import names
from toolbridge.records.events import Event, EventPage
from toolbridge.records.runs import About
from toolbridge.temporal.encryption import require_key
from toolbridge.temporal.finding import if_found
from toolbridge.workflows.run.state import State
from toolbridge.workflows.run.workflow import AgentRun

T = TypeVar("T")
_CHECK_SECONDS = 3
_QUERY_TIMEOUT = timedelta(seconds=60)
_OVERLOADED = (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED, RPCStatusCode.RESOURCE_EXHAUSTED)
# A namespace takes 1,200 queries at once, and workers need some of them to read transcripts.
_MOST_QUERIES = 400
_slots: WeakKeyDictionary[Client, asyncio.Semaphore] = WeakKeyDictionary()


class _Past(NamedTuple):
    first: int
    previous_run_id: str | None
    events: list[Event]
    size: int


_bytes_of = attrgetter("size")
_KEPT_BYTES, _KEPT_SECONDS = 16_000_000, 600
# By run ID. A closed execution never changes, and replaying it is most of the cost of reading a long chat.
_closed: WeakKeyDictionary[Client, MutableMapping[str | None, _Past]] = WeakKeyDictionary()


class Unanswered(Exception):
    """No worker serves the queue, or the workers cannot run this execution."""


class Execution:
    """A worker answers for an open execution. A closed one, or one with no worker, is replayed here:
    the workflow holds no user code, so a client can run it as well as a worker can.
    """

    def __init__(self, temporal: Client, workflow_id: str, run_id: str, queue: str | None = None) -> None:
        """`queue` is that of an open execution."""
        self._temporal, self.run_id = temporal, run_id
        self._handle = temporal.get_workflow_handle(workflow_id, run_id=run_id)
        self._queue = queue
        self._replica: AgentRun | None = None
        self._replayed = False
        self._first_event: HistoryEvent | None = None
        self._packed_events: bytes | None = None
        self.patience = 120.0
        """Seconds to wait for workers that are busy, before raising `Busy`."""

    async def ask(self, query: Callable[..., T], *args: object) -> T | None:
        """`None` if no worker has ever run it."""
        if self._queue and not self._replayed:
            with suppress(Unanswered):
                return await self.ask_worker(query, *args)
        if not self._replayed:
            try:
                self._replica = await self.replay()
            except workflow.NondeterminismError as error:
                raise ToolbridgeError(
                    "This version of toolbridge cannot read the run. Upgrade it."
                ) from error
            self._replayed = True
        return query(self._replica, *args) if self._replica else None

    async def ask_worker(self, query: Callable[..., T], *args: object) -> T:
        """One query waits while the queue is served. Asking again, or replaying, would add to the load."""
        gives_up = time.monotonic() + self.patience
        asking = asyncio.create_task(self._query_until_taken(query, args))
        try:
            while not (await asyncio.wait([asking], timeout=_CHECK_SECONDS))[0]:
                if not (self._queue and await are_serving(self._temporal, self._queue)):
                    raise Unanswered
                if time.monotonic() > gives_up:
                    raise Busy(Stall.of_busy(self._queue).text)
            return asking.result()
        except (RPCError, WorkflowQueryFailedError) as error:
            raise Unanswered from error
        finally:
            asking.cancel()

    async def _query_until_taken(self, query: Callable[..., T], args: tuple[object, ...]) -> T:
        while True:
            try:
                async with _slots.setdefault(self._temporal, asyncio.Semaphore(_MOST_QUERIES)):
                    answer: T = await self._handle.query(query, args=args, rpc_timeout=_QUERY_TIMEOUT)
                return answer
            except RPCError as error:
                if error.status not in _OVERLOADED:
                    raise
            except WorkflowQueryFailedError as error:
                if names.ASK_AGAIN not in error.message:
                    raise
            await asyncio.sleep(0.5)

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
        """From `start`. If that lies in earlier executions, each is read only once it is reached."""
        own = await self._page(start)
        if own is None:
            return
        for execution in await self._earlier(own, start):
            for event in await execution.closed_events():
                if (event.seq or 0) >= start:
                    yield event.model_copy()
        async for event in self._pages(own):
            yield event

    async def _page(self, start: int) -> EventPage | None:
        if not self._packed_events:
            return await self.ask(AgentRun.events, start)
        page = EventPage.unpack(self._packed_events)
        del page.events[: max(start - page.first, 0)]
        return page

    async def _pages(self, page: EventPage | None) -> AsyncIterator[Event]:
        while page:
            for event in page.events:
                yield event
            page = await self.ask(AgentRun.events, (event.seq or 0) + 1) if page.more else None

    async def closed_events(self) -> list[Event]:
        """All of an execution that has continued as new."""
        kept = _closed.setdefault(self._temporal, TTLCache(_KEPT_BYTES, _KEPT_SECONDS, getsizeof=_bytes_of))
        if (past := kept.get(self.run_id)) is None:
            page = await self._page(0)
            events = [event async for event in self._pages(page)]
            size = sum(len(event.to_json()) for event in events)
            past = _Past(page.first if page else 0, page.previous_run_id if page else None, events, size)
            if page and size <= _KEPT_BYTES:
                kept[self.run_id] = past
        return past.events

    async def _earlier(self, own: EventPage, start: int) -> "list[Execution]":
        """The executions back to the one that holds `start`, oldest first, found by their inputs alone."""
        chain: list[Execution] = []
        later, first, previous = self, own.first, own.previous_run_id
        with if_found():  # the chain ends at the namespace's retention
            while first > start and (execution := self.sibling(previous)):
                if past := _closed.get(self._temporal, {}).get(previous):
                    first, previous = past.first, past.previous_run_id
                else:
                    await execution.take_events_from(later)
                    carried, previous = await execution.beginning()
                    first = carried.events
                chain.insert(0, later := execution)
        return chain

    async def take_events_from(self, later: "Execution") -> None:
        """If this execution handed its events on to that one, it need not be replayed for them."""
        given, previous = await later._input(place=1)  # noqa: SLF001
        if isinstance(given, bytes) and previous == self.run_id:
            self._packed_events = given

    async def beginning(self) -> tuple[State, str]:
        """The state that it took over, and the run ID of the execution before it."""
        given, previous = await self._input()
        return State.unpack(given) if isinstance(given, bytes) else State(agent=""), previous

    async def owner(self) -> tuple[object, object]:
        """The agent and the whole context, with the names that begin with `_`."""
        given, _ = await self._input()
        fields = dict(State.unpack(given)) if isinstance(given, bytes) else given
        return (fields.get("agent"), fields.get("context", {})) if isinstance(fields, dict) else (None, None)

    async def _input(self, place: int = 0) -> tuple[object, str]:
        self._first_event = self._first_event or await anext(self._handle.fetch_history_events(page_size=1))
        started = self._first_event.workflow_execution_started_event_attributes
        given = await self._temporal.data_converter.decode(started.input.payloads[place : place + 1])
        return next(iter(given), None), started.continued_execution_run_id

    def sibling(self, run_id: str | None) -> "Execution | None":
        """Another execution of the same run, which has closed. If the ID is its own, itself."""
        if run_id == self.run_id:
            return self
        return Execution(self._temporal, self._handle.id, run_id) if run_id else None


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
