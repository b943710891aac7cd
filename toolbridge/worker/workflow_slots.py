"""A fixed number of slots for workflow tasks, which can tell when those tasks fall behind."""

import asyncio

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

# Workflow tasks share one thread of Python. With more at once they only take longer, until they time out.
_SLOTS = 20
_CROWD = 8  # well under the slots, since turns that are already streaming will add more tasks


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
