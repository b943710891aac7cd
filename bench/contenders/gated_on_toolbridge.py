"""An approved call. Settings turn signing and the archive on, and `BENCH_KEYED` gives the tool a key."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolbridge import Agent, Request, connect, tool
from toolbridge.worker import serve

from . import INSTRUCTIONS, Play, read
from .on_toolbridge import model

_inbox: defaultdict[str, asyncio.Queue[str]] = defaultdict(asyncio.Queue)


async def notify(request: Request) -> None:
    _inbox[request.workflow_id].put_nowait(request.id)


_key = (lambda args, ctx: ctx.workflow_id) if os.environ.get("BENCH_KEYED") else None
gated = Agent("gated", model, INSTRUCTIONS, [tool(approval=True, key=_key)(read)], on_request=notify)


@asynccontextmanager
async def serving() -> AsyncIterator[Play]:
    client = await connect()

    async def play(id: str, turns: int) -> str:
        run = await client.start("gated", f"turns={turns}", id=id)
        await run.approve(await _inbox[id].get(), by="reviewer-1")
        return (await run.result()).text

    async with serve(client, [gated]):
        yield play
