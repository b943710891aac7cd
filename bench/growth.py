"""What a chat costs as it grows: one more message, its history, and the latest page of its events."""

import time
from collections.abc import Awaitable
from statistics import median

import psutil

from toolbridge import Agent, Chat, connect
from toolbridge.testing import ScriptedModel
from toolbridge.worker import serve

from .figures import table
from .rig import Rig

SIZES = (300, 1000, 3000)
_TIMED = 20


async def long_chat(rig: Rig, rounds: int) -> None:
    client, sent, rows = await connect(), 0, []
    chat = client.chat("talker", id="long")
    async with serve(client, [Agent("talker", ScriptedModel(lambda messages: "An answer. " * 20))]):
        for size in SIZES:
            replies = [await _ms(chat.send(f"Message {number}. " * 10)) for number in range(sent, size)]
            sent, reader = size, (await connect()).chat("talker", id="long")
            first, again = [await _ms(reader.history()) for _ in range(2)]
            figures = [median(replies[-_TIMED:]), first, again, await _ms(_latest_page(chat))]
            rows.append(
                [f"{size:,}", *(f"{n:,.0f}" for n in (*figures, psutil.Process().memory_info().rss / 1e6))]
            )
    heading = ["A reply, ms", "`history()`, ms", "Again, ms", "The latest page, ms", "MB"]
    table(["Messages", *heading], rows)


async def _latest_page(chat: Chat) -> None:
    async for _ in chat.events(await chat.latest_page_start(), follow=False):
        pass


async def _ms(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return 1000 * (time.perf_counter() - began)
