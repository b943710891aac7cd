from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolbridge import Agent, Model, connect, tool
from toolbridge.worker import serve

from . import INSTRUCTIONS, MODEL_URL, Play, read

model = Model("chat:instant", base_url=MODEL_URL)
reader = Agent("reader", model, INSTRUCTIONS, [tool(effect="read")(read)], max_steps=2000)


@asynccontextmanager
async def serving() -> AsyncIterator[Play]:
    client = await connect()

    async def play(id: str, turns: int) -> str:
        return (await (await client.start("reader", f"turns={turns}", id=id)).result()).text

    async with serve(client, [reader]):
        yield play
