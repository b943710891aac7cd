"""Taking only as much work as the event loop and Temporal can serve. The rest waits in Temporal's queue."""

import asyncio
import threading
import time

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

from .loop_watch import LoopWatch
from .server_watch import ServerWatch

_ALWAYS = 32  # slots, so that a worker on a starved machine still moves
_MOST_LOOP_LAG, _MOST_SERVER_LAG = 0.03, 0.05
# A turn costs little until its text streams, so slots are added no faster than the lag can answer.
_NEW_PER_SECOND = 50
_BURST = 50


class AdaptiveSlots(CustomSlotSupplier):
    """Gives a slot while both keep up. Temporal calls it from several threads."""

    def __init__(self, loop: LoopWatch, server: ServerWatch, *, most: int | None) -> None:
        self._loop, self._server, self._most = loop, server, most
        self._lock = threading.Lock()
        self._taken = 0
        self._allowance, self._counted_at = float(_BURST), time.monotonic()

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while (permit := self.try_reserve_slot(ctx)) is None:  # noqa: ASYNC110  (lag and time have no event)
            await asyncio.sleep(1 / _NEW_PER_SECOND)
        return permit

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        with self._lock:
            now = time.monotonic()
            self._allowance = min(self._allowance + (now - self._counted_at) * _NEW_PER_SECOND, _BURST)
            self._counted_at = now
            if self._taken == self._most:
                return None
            if self._taken >= _ALWAYS:
                if (
                    self._allowance < 1
                    or self._loop.lag > _MOST_LOOP_LAG
                    or self._server.lag > _MOST_SERVER_LAG
                ):
                    return None
                self._allowance -= 1
            self._taken += 1
        return SlotPermit()

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        with self._lock:
            self._taken -= 1
            self._allowance += 1
