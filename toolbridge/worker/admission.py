"""Taking only as much work as the worker can serve. The rest waits in Temporal's queue."""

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
from .workflow_slots import WorkflowSlots

# The SDK hands tasks to a busy loop one at a time, and a task that waits in that line sends no heartbeat.
_MOST_NOT_RUNNING = 20
_ALWAYS = 32  # slots whatever the load, so that a worker on a starved machine still moves
_MOST_LAG = 0.015
# A turn costs little until its text streams, so slots are added no faster than the lag can answer.
_NEW_PER_SECOND = 50
_BURST = 50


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
