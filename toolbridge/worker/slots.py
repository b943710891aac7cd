"""When a worker stops taking turns: it takes only what it can serve, and the rest waits in the queue."""

import asyncio
import math
import threading
import time
from collections import Counter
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

from toolbridge.records import names
from toolbridge.records.tenants import tenant_of
from toolbridge.temporal.priorities import BATCH_UNDER_WAY

from .loop_watch import lag

# Workflow tasks share one thread of Python. With more at once they only take longer, until they time out.
_SLOTS = 20
_CROWD = 5  # well under the slots, since turns that are already streaming will add more tasks
# A new run whose turn must wait only takes time from the others, and pushes one out of the cache.
_NEW_RUNS_AT_ONCE, _BETWEEN_BATCH_RUNS, _SLOWED_FOR = 2, 0.1, 1.0
# The SDK hands tasks to a busy loop one at a time, and a task that waits in that line sends no heartbeat.
_MOST_NOT_RUNNING = 20
_ALWAYS = 32  # slots whatever the load, so that a worker on a starved machine still moves
_MOST_LAG = 0.008
# Most of a turn's cost comes seconds after it began, so a worker that was lately full adds slots slowly.
_NEW_PER_SECOND, _BURST = 50, 50
_NEW_PER_SECOND_NEAR_FULL, _NEAR_FULL_FOR = 6, 15.0
_LOOK_AGAIN = 0.02
# Beyond what the queue may fill, for live work of tenants that have only a few activities running.
_KEPT = 20
_FEW = 10


class WorkflowSlots(CustomSlotSupplier):
    """Temporal reserves slots on the event loop, and makes its other calls from threads of its own."""

    def __init__(self, most: int | None = None) -> None:
        self._free = asyncio.Semaphore(most or _SLOTS)
        self._under_way: set[SlotPermit] = set()
        self._for_new_runs: set[SlotPermit] = set()
        self._last_new_run = self._slowed_until = -math.inf
        self._pause = 0.0

    @property
    def crowded(self) -> bool:
        """The tasks of runs that this worker holds are waiting for each other. New runs do not count."""
        return len(self._under_way) >= _CROWD

    @property
    def has_room(self) -> bool:
        """The loop's lag alone cannot say: tasks can queue while it is low, and approvals wait among them."""
        return lag() <= _MOST_LAG and not self.crowded

    def slow_new_runs(self, *, are_batch: bool) -> None:
        """They then wait in Temporal's queue, where priorities hold, and not in this process.

        Live runs are slowed little, since the tasks of runs that no worker holds wait in line with them.
        """
        self._slowed_until = time.monotonic() + _SLOWED_FOR
        self._pause = _BETWEEN_BATCH_RUNS if are_batch else 0

    @property
    def _takes_new_run(self) -> bool:
        now = time.monotonic()
        is_due = len(self._for_new_runs) < _NEW_RUNS_AT_ONCE and now >= self._last_new_run + self._pause
        return is_due or now >= self._slowed_until

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        self._loop = asyncio.get_running_loop()  # a host may make its worker before it has a loop
        while not (ctx.is_sticky or self._takes_new_run):  # noqa: ASYNC110  (time has no event)
            await asyncio.sleep(_LOOK_AGAIN)
        await self._free.acquire()
        permit = SlotPermit()
        if not ctx.is_sticky:
            self._for_new_runs.add(permit)
            self._last_new_run = time.monotonic()
        return permit

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        """Only an eager start asks, and no run is started that way."""

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        if getattr(ctx.slot_info, "is_sticky", False):
            self._under_way.add(ctx.permit)

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        self._under_way.discard(ctx.permit)
        self._for_new_runs.discard(ctx.permit)
        self._loop.call_soon_threadsafe(self._free.release)


class Admission(CustomSlotSupplier, Interceptor):
    """Gives an activity slot only while earlier tasks are starting promptly and `load`, if given, has room.

    Temporal calls it from several threads. As an interceptor it counts what is running.
    """

    demotion = 0
    """How far down the queue's priorities our activities are moved."""

    def __init__(self, *, most: int | None, load: WorkflowSlots | None = None) -> None:
        self._most, self._load = most, load
        self._lock = threading.Lock()
        self._taken = self.running = self._invited = 0
        self.live: Counter[str | None] = Counter()
        """How many activities of live runs are running, by tenant."""
        self.newest_is_batch = False
        """Of the runs that have begun here. If so, no live task was waiting in the queue."""
        self._kept: set[SlotPermit] = set()
        self._most_kept = 0 if load is None else _KEPT if most is None else min(most // 10, _KEPT)
        self._is_tight = False
        self._allowance, self._counted_at = float(_BURST), time.monotonic()
        self._full_at = -math.inf

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while (permit := self._take()) is None:  # noqa: ASYNC110  (lag and time have no event)
            await asyncio.sleep(_LOOK_AGAIN)
        return permit

    def invite(self, tenant: str | None) -> bool:
        """Whether an activity of this tenant's live run may start eagerly. Once room is short, few may."""
        with self._lock:
            if self.live[tenant] >= _FEW:
                return not self._is_tight
            self._invited = min(self._invited + 1, _FEW)
        return True

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        """Only an eager activity asks, and Temporal does not say whose it is."""
        permit = self._take()
        with self._lock:
            if permit is None and self._invited and len(self._kept) < self._most_kept:
                self._kept.add(permit := SlotPermit())
            self._invited = max(self._invited - 1, 0)
        return permit

    def _take(self) -> SlotPermit | None:
        with self._lock:
            at_most = self._most is not None and self._taken >= self._most - self._most_kept
            full = at_most or self._taken + len(self._kept) - self.running >= _MOST_NOT_RUNNING
            self._is_tight = full or bool(
                self._load and self._own >= _ALWAYS and not self._may_grow(self._load)
            )
            if self._is_tight:
                return None
            self._taken += 1
        return SlotPermit()

    @property
    def _own(self) -> int:
        return self._taken

    def _may_grow(self, load: WorkflowSlots) -> bool:
        now = time.monotonic()
        near_full = now < self._full_at + _NEAR_FULL_FOR
        rate = _NEW_PER_SECOND_NEAR_FULL if near_full else _NEW_PER_SECOND
        self._allowance = min(self._allowance + (now - self._counted_at) * rate, _BURST)
        self._counted_at = now
        if not load.has_room:
            self._allowance, self._full_at = 0, now
        grows = self._allowance >= 1
        self._allowance -= grows
        if near_full and not grows:
            load.slow_new_runs(are_batch=self.newest_is_batch)
        return grows

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        with self._lock:
            if self._kept and ctx.permit in self._kept:
                self._kept.remove(ctx.permit)
            else:
                self._taken -= 1
                self._allowance += 1

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Counting(next, self)


class HostAdmission(Admission):
    """For another application's worker. Its activities keep all their slots, and go before new runs."""

    demotion = 1

    def __init__(self, load: WorkflowSlots, *, hosts_most: int) -> None:
        super().__init__(most=None, load=load)
        self._hosts_most = hosts_most
        self._ours: set[SlotPermit] = set()
        self._hosts_invited = 0

    @property
    def _own(self) -> int:
        return len(self._ours)

    @property
    def _host_is_full(self) -> bool:
        """A slot counts as the host's until Temporal has said what it is for."""
        return self._taken + len(self._kept) - self._own >= self._hosts_most

    def invite_host(self) -> None:
        """The host's activity starts eagerly, since the queue is not polled while turns are held back."""
        with self._lock:
            self._hosts_invited = min(self._hosts_invited + 1, _FEW)

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        if self._host_is_full:
            return None
        permit = super().try_reserve_slot(ctx)
        with self._lock:
            if permit is None and self._hosts_invited:
                permit = SlotPermit()
                self._hosts_invited -= 1
                self._taken += 1
        return permit

    def _take(self) -> SlotPermit | None:
        return None if self._host_is_full else super()._take()

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        if getattr(ctx.slot_info, "activity_type", "") == names.MODEL:
            self._ours.add(ctx.permit)

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        super().release_slot(ctx)
        self._ours.discard(ctx.permit)


class _Counting(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, admission: Admission) -> None:
        super().__init__(next)
        self._admission = admission

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info = activity.info()
        has_slot, tenant = not info.is_local, tenant_of(info.workflow_id or "")
        is_live = has_slot and (info.priority.priority_key or 0) < BATCH_UNDER_WAY + self._admission.demotion
        self._admission.running += has_slot
        self._admission.live[tenant] += is_live
        try:
            return await self.next.execute_activity(input)
        finally:
            self._admission.running -= has_slot
            self._admission.live[tenant] -= is_live
