"""Reads that a console's viewers share. Temporal allows a namespace only 10 visibility calls a second."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cachetools import TTLCache

from toolbridge.client.search import listing

T = TypeVar("T")
_SECONDS_PER_CALL = 0.5
_SAVED_SECONDS = 2.0  # turns that went unused, so that a person's click need not wait for one
_STAND_IN_SECONDS = 10


@dataclass
class _Answer:
    task: "asyncio.Task[Any]" = field(init=False)
    calls: int = 0
    stale_at: float = math.inf
    stand_in: "_Answer | None" = None
    """The answer before, which is given until this one is ready."""


class SharedReads:
    def __init__(self) -> None:
        self._answers: TTLCache[Hashable, _Answer] = TTLCache(maxsize=2000, ttl=600)
        self._booked_until = 0.0

    async def read(
        self, key: Hashable, fetch: Callable[[], Awaitable[T]], *, seconds: float = 1, optional: bool = False
    ) -> T:
        """An answer serves for `seconds`, and at least a second for each visibility call that it took.

        One that took several is slow to renew, so it also serves while that is done.
        An `optional` read makes do with an older answer while calls are scarce.
        """
        answer, now = self._answers.get(key), time.monotonic()
        scarce = self._booked_until > now - _SAVED_SECONDS / 2
        if answer is None or (now >= answer.stale_at and not (optional and scarce)):
            stands_in = answer and answer.calls > 1 and now < answer.stale_at + _STAND_IN_SECONDS
            answer = self._answers[key] = _Answer(stand_in=answer if stands_in else None)
            answer.task = asyncio.create_task(self._fetch(answer, fetch, seconds))
            answer.task.add_done_callback(lambda done: done.cancelled() or done.exception())
        # Shielded, since one viewer's leaving must not cancel the others' read.
        value: T = await asyncio.shield((answer.stand_in or answer).task)
        return value

    def close(self) -> None:
        for answer in self._answers.values():
            answer.task.cancel()

    async def _fetch(self, answer: _Answer, fetch: Callable[[], Awaitable[T]], seconds: float) -> T:
        async def wait_for_turn() -> None:
            answer.calls += 1
            now = time.monotonic()
            self._booked_until = max(self._booked_until, now - _SAVED_SECONDS) + _SECONDS_PER_CALL
            await asyncio.sleep(self._booked_until - now)

        listing.pace.set(wait_for_turn)
        try:
            value = await fetch()
        except Exception:
            answer.stale_at = time.monotonic() + 1
            raise
        finally:
            answer.stand_in = None
        answer.stale_at = time.monotonic() + max(seconds, answer.calls)
        return value
