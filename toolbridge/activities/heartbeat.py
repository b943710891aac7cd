"""Telling Temporal that the worker is alive."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from temporalio import activity

INTERVAL = 1.0
LIVE_INTERVAL = 0.2


@contextmanager
def heartbeats(details: Callable[[], object] | None = None) -> Iterator[None]:
    """Beat every second, and sooner when `details` change. A quick activity never beats, and pays nothing."""
    loop = asyncio.get_running_loop()
    pause = LIVE_INTERVAL if details else INTERVAL
    timer: asyncio.TimerHandle
    sent: object = None
    sent_at = loop.time()

    def beat() -> None:
        nonlocal timer, sent, sent_at
        timer = loop.call_later(pause, beat)
        current = details() if details else None
        if current != sent or loop.time() - sent_at >= INTERVAL - 0.1:
            sent, sent_at = current, loop.time()
            activity.heartbeat(*([] if current is None else [current]))

    timer = loop.call_later(pause, beat)
    try:
        yield
    finally:
        timer.cancel()
