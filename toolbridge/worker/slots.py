"""When a worker stops taking turns: it takes only what it can serve, and the rest waits in the queue."""

import asyncio
import threading
import time
from dataclasses import dataclass
from typing import Any

from temporalio import activity
from temporalio.worker import (
    ActivityInboundInterceptor,
    CustomSlotSupplier,
    ExecuteActivityInput,
    Interceptor,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

from .loop_watch import LoopWatch

# Workflow tasks share one thread of Python. With more at once they only take longer, until they time out.
_SLOTS = 20
_CROWD = 8  # well under the slots, since turns that are already streaming will add more tasks
# The SDK hands tasks to a busy loop one at a time, and a task that waits in that line sends no heartbeat.
_MOST_NOT_RUNNING = 20
_ALWAYS = 32  # slots whatever the load, so that a worker on a starved machine still moves
_MOST_LAG = 0.015
# A turn costs little until its text streams, so slots are added no faster than the lag can answer.
_NEW_PER_SECOND = 50
_BURST = 50


class WorkflowSlots(CustomSlotSupplier):
    """Temporal reserves slots on the event loop, and makes its other calls from threads of its own."""

    def __init__(self) -> None:
        self._loop, self._free = asyncio.get_running_loop(), asyncio.Semaphore(_SLOTS)
        self._under_way: set[SlotPermit] = set()

    @property
    def crowded(self) -> bool:
        """The tasks of runs that this worker holds are waiting for each other. New runs do not count."""
        return len(self._under_way) >= _CROWD

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        await self._free.acquire()
        return SlotPermit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        """Only an eager start asks, and no run is started that way."""

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        if getattr(ctx.slot_info, "is_sticky", False):
            self._under_way.add(ctx.permit)

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        self._under_way.discard(ctx.permit)
        self._loop.call_soon_threadsafe(self._free.release)


@dataclass(frozen=True)
class Load:
    """Whether the worker has room for another model turn or read.

    The loop's lag alone cannot say: workflow tasks can queue while it is low, and approvals wait among them.
    """

    loop: LoopWatch
    workflows: WorkflowSlots

    @property
    def has_room(self) -> bool:
        return self.loop.lag <= _MOST_LAG and not self.workflows.crowded


class Admission(CustomSlotSupplier, Interceptor):
    """Gives an activity slot only while earlier tasks are starting promptly and `load`, if given, has room.

    Temporal calls it from several threads. As an interceptor it counts what is running.
    """

    def __init__(self, *, most: int | None, load: Load | None = None) -> None:
        self._most, self._load = most, load
        self._lock = threading.Lock()
        self._taken = self.running = 0
        self._allowance, self._counted_at = float(_BURST), time.monotonic()

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while (permit := self.try_reserve_slot(ctx)) is None:  # noqa: ASYNC110  (lag and time have no event)
            await asyncio.sleep(1 / _NEW_PER_SECOND)
        return permit

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        with self._lock:
            full = self._taken == self._most or self._taken - self.running >= _MOST_NOT_RUNNING
            if full or (self._load and self._taken >= _ALWAYS and not self._may_grow(self._load)):
                return None
            self._taken += 1
        return SlotPermit()

    def _may_grow(self, load: Load) -> bool:
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._counted_at) * _NEW_PER_SECOND, _BURST)
        self._counted_at = now
        grows = self._allowance >= 1 and load.has_room
        self._allowance -= grows
        return grows

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        with self._lock:
            self._taken -= 1
            self._allowance += 1

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Counting(next, self)


class _Counting(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, admission: Admission) -> None:
        super().__init__(next)
        self._admission = admission

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        has_slot = not activity.info().is_local
        self._admission.running += has_slot
        try:
            return await self.next.execute_activity(input)
        finally:
            self._admission.running -= has_slot
