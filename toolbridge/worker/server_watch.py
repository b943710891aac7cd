"""How far behind Temporal is. A server that is late with heartbeats takes healthy workers for dead."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.service import RPCError

_FRESH_SECONDS = 0.25
_FARTHEST_SECONDS = 0.3  # the most that distance, and not load, is taken to add
_SMOOTHING = 0.5  # the weight of the latest answer


class ServerWatch:
    """Times a read that reaches the database and is not billed. It asks only when `lag` is wanted."""

    def __init__(self, temporal: Client) -> None:
        self._nobody = temporal.get_workflow_handle("toolbridge-no-such-run")
        self._loop = asyncio.get_running_loop()
        self._quickest = _FARTHEST_SECONDS
        self._lag = 0.0
        self._asked_at: float | None = None
        self._answered_at = 0.0

    @property
    def lag(self) -> float:
        """Seconds by which an answer has lately been slower than the quickest. Any thread may ask."""
        now, asked_at = time.monotonic(), self._asked_at
        if asked_at is not None:
            return max(self._lag, now - asked_at - self._quickest)
        if now - self._answered_at > _FRESH_SECONDS:
            self._asked_at = now
            asyncio.run_coroutine_threadsafe(self._ask(now), self._loop)
        return self._lag

    async def _ask(self, asked_at: float) -> None:
        with suppress(RPCError):
            await self._nobody.describe(rpc_timeout=timedelta(seconds=10))
        took = time.monotonic() - asked_at
        self._quickest = min(took, self._quickest)
        self._lag += _SMOOTHING * (took - self._quickest - self._lag)
        self._asked_at, self._answered_at = None, time.monotonic()
