"""Telling Temporal that the worker is alive. On Temporal Cloud each heartbeat is a billed action."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from temporalio import activity

CHAT_TEXT_INTERVAL = 0.2
TEXT_INTERVAL = 1.0
_BEATS_PER_TIMEOUT = 3.5  # two can be lost before the worker is taken for dead


@contextmanager
def heartbeats(text: Callable[[], object] | None = None, every: float = TEXT_INTERVAL) -> Iterator[None]:
    """Beat as seldom as is safe, and up to once in `every` seconds while `text` changes.

    A quick activity never beats, and pays nothing.
    """
    loop, timeout = asyncio.get_running_loop(), activity.info().heartbeat_timeout
    longest = timeout.total_seconds() / _BEATS_PER_TIMEOUT if timeout else TEXT_INTERVAL
    pause = min(every, longest) if text else longest
    timer: asyncio.TimerHandle
    sent: object = None
    sent_at = loop.time()

    def beat() -> None:
        nonlocal timer, sent, sent_at
        timer = loop.call_later(pause, beat)
        current = text() if text else None
        if current != sent or loop.time() + pause - sent_at > longest:
            sent, sent_at = current, loop.time()
            activity.heartbeat(*([] if current is None else [current]))

    timer = loop.call_later(pause, beat)
    try:
        yield
    finally:
        timer.cancel()
