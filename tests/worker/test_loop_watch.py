"""A blocked event loop is reported, but a worker's own start is no block."""

import asyncio
import time

from tests.support.waiting import eventually
from toolbridge.worker import loop_watch


async def test_only_a_block_after_the_start_is_reported(monkeypatch, caplog):
    monkeypatch.setattr(loop_watch, "_BLOCKED_AFTER", 0.1)

    async def block():
        time.sleep(0.5)  # noqa: ASYNC251

    with loop_watch.watching_loop():
        await block()
        await asyncio.create_task(block(), name="lookup")
        await eventually(lambda: caplog.records)
    assert [record.toolbridge["task"] for record in caplog.records] == ["lookup"]
