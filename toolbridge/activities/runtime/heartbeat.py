"""Telling Temporal that the worker is alive. On Temporal Cloud each heartbeat is a billed action."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from temporalio import activity

from toolbridge.records import names
from toolbridge.records.turns import LiveText

TEXT_INTERVAL = 0.25
"""Between the first updates of live text. They slow as it grows, so 30 seconds of it take under 30."""
_SLOWING = 1 / 3
_TEXTS_PER_SECOND = 40  # of all the turns in a process. Each is a write for Temporal, and a billed action.
_BEATS_PER_TIMEOUT = 3.5  # two can be lost before the worker is taken for dead

_writing: set[object] = set()


@contextmanager
def heartbeats(text: Callable[[], object] | None = None, *, hurried: bool = False) -> Iterator[None]:
    """Beat as seldom as is safe, with any `text`. If `hurried`, beat more often while that changes.

    A quick activity never beats, and pays nothing.
    """
    loop, timeout = asyncio.get_running_loop(), activity.info().heartbeat_timeout
    longest = timeout.total_seconds() / _BEATS_PER_TIMEOUT if timeout else 1.0
    pause = min(TEXT_INTERVAL, longest) if hurried else longest
    timer: asyncio.TimerHandle
    sent: object = None
    sent_at, writing_for = loop.time(), 0.0

    def beat() -> None:
        nonlocal timer, sent, sent_at, pause, writing_for
        if (current := text() if text else None) != sent and hurried:
            writing_for += pause
            shortest = max(TEXT_INTERVAL, len(_writing) / _TEXTS_PER_SECOND)
            pause = min(max(writing_for * _SLOWING, shortest), longest)
        timer = loop.call_later(pause, beat)
        if current != sent or loop.time() + pause - sent_at > longest:
            sent, sent_at = current, loop.time()
            activity.heartbeat(*([] if current is None else [current]))

    timer = loop.call_later(pause, beat)
    if hurried:
        _writing.add(beat)
    try:
        yield
    finally:
        _writing.discard(beat)
        timer.cancel()


@activity.defn(name=names.LIVE_TEXT)
async def read_live_text(activity_id: str) -> str | None:
    """What a turn's latest heartbeat holds, for a run that is about to abandon it. `None` if it has ended."""
    info = activity.info()
    run = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
    description = await run.describe()
    for pending in description.raw_description.pending_activities:
        if pending.activity_id == activity_id:
            written = await description.data_converter.decode(pending.heartbeat_details.payloads, [LiveText])
            return "".join(live.text for live in written)
    return None
