"""What things cost at their usual size and at ten times it. All but the server run in this process."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from statistics import median

import httpx2
import psutil
from fastapi import FastAPI

from tests.support.waiting import eventually
from toolbridge import Agent, Client, Tool, connect, tool
from toolbridge.activities.tools.idempotency import KeyLockClient
from toolbridge.agui import chat_router
from toolbridge.console import serve_console
from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.keys import KeyChange, KeyOwner, Purpose
from toolbridge.slack.messages import message_for
from toolbridge.testing import ScriptedModel, call
from toolbridge.worker import serve

from .figures import table
from .rig import Rig

_MANY = int(os.environ.get("BENCH_FLOOD", 10_000))
_TIMED, _AT_ONCE = 20, 50


async def long_chat(rig: Rig, rounds: int) -> None:
    client, whose, sent, rows = await connect(), {"customer": "c-1"}, 0, []
    id = f"talker-{digest('talker', whose, 'long')[:32]}"  # as the AG-UI router names a thread
    chat = client.chat("talker", id=id, context=whose)
    async with serve(client, [Agent("talker", ScriptedModel(lambda messages: "An answer. " * 20))]):
        for size in (300, 3000):
            replies = [await _ms(chat.send(f"Message {number}. " * 10)) for number in range(sent, size)]
            sent, reader = size, (await connect()).chat("talker", id=id)  # which has nothing cached
            figures = [median(replies[-_TIMED:]), await _ms(reader.history()), await _ms(reader.history())]
            figures += [await _page(f"/runs/{id}", f"Message {size - 1}."), await _ms(_reload(whose, size))]
            rows.append(_row(size, figures))
    table(["Messages", "A reply, ms", "`history()`", "Again", "Its page", "An AG-UI reload", "MB"], rows)


async def _reload(whose: dict[str, str], size: int) -> None:
    app = FastAPI()
    app.include_router(chat_router("talker", client=await connect(), context=lambda: whose), prefix="/chat")
    asked = {
        "threadId": "long",
        "runId": "r",
        "messages": [],
        "tools": [],
        "context": [],
        "forwardedProps": {},
    }
    async with httpx2.AsyncClient(
        transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1"
    ) as browser:
        thread = (await browser.post("/chat", json=asked | {"state": {}})).text
    assert f"Message {size - 1}." in thread


async def breadth(rig: Rig, rounds: int) -> None:
    """Every sub-agent takes one turn, so a tree's job is as large as it has runs."""
    client, rows = await connect(), []
    schema = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
    for size in (15, 150):
        tools = [Tool.from_schema(f"t{n}", "Look. " * 30, schema, _look, effect="read") for n in range(size)]
        agent = Agent("wide", ScriptedModel([*[call("t0", order="A")] * 3, "Done."]), tools=tools)
        rows.append([f"{size} tools", *await _runs_of(client, agent, 2 * rounds)])
    tree = Agent("leaf", ScriptedModel(["Done."]))
    for name, size in (("branch", 10), ("root", 110)):
        delegating = [call(tree.name, task=f"Task {number}.") for number in range(10)]
        tree = Agent(name, ScriptedModel([delegating, "Done."]), tools=[tree.as_tool()])
        rows.append([f"A tree of {size} sub-agents", *await _runs_of(client, tree, 2)])
    table(["", "A run, ms", "Its page, ms", "MB"], rows)


async def _look(args: object, ctx: object) -> str:
    return "Found."


async def _runs_of(client: Client, agent: Agent, count: int) -> list[str]:
    async with serve(client, [agent]):
        times = []
        for _ in range(count):
            run = await client.start(agent.name, "Go.")
            times.append(await _ms(run.result()))
        assert not (await run.result()).errors
        return _row(0, [median(times), await _page(f"/runs/{run.id}", "Done.")])[1:]


async def held_keys(rig: Rig, rounds: int) -> None:
    """The keys are committed as a worker's activity does it, with no run around them."""
    client, rows, held = await connect(), [], 0

    async def commit(number: int) -> None:
        owner = KeyOwner(workflow_id=f"ticket-{number}", first_run_id="1", call_id="1", fingerprint="")
        change = KeyChange(
            action="done",
            claimant=owner,
            remember=timedelta(days=90),
            at=datetime.now(UTC),
            result="Paid.",
            purpose=Purpose(title=f"Refund A-{number}"),
        )
        await KeyLockClient(client.temporal, client.settings, "pay", digest(number)).change(change)

    @tool(key=lambda args, ctx: ctx.workflow_id)
    async def pay() -> None:
        """Pay."""

    async def paid() -> None:
        await (await client.start("payer", "Go.")).result()

    async with serve(client, [Agent("payer", ScriptedModel([call("pay"), "Done."]), tools=[pay])]):
        for size in (_MANY // 10, _MANY):
            for first in range(held, size, _AT_ONCE):
                await asyncio.gather(*map(commit, range(first, first + _AT_ONCE)))
            await _listed(client, f"WorkflowType = '{names.KEY_WORKFLOW}'", held := size)
            keyed = median([await _ms(paid()) for _ in range(_TIMED)])
            rows.append(_row(size, [keyed, await _page("/keys", "pay")]))
    table(["Keys held", "A run that takes one more, ms", "The Keys page", "MB"], rows)


async def open_requests(rig: Rig, rounds: int) -> None:
    client, rows, opened = await connect(), [], 0

    @tool(approval=True)
    async def pay() -> None:
        """Pay."""

    async def slack_pass() -> None:
        for request in await client.pending():
            message_for(request, "http://127.0.0.1")

    async with serve(client, [Agent("payer", ScriptedModel([call("pay"), "Done."]), tools=[pay])]):
        for size in (_MANY // 10, _MANY):
            while opened < size:
                await asyncio.gather(*(client.start("payer", "Go.") for _ in range(_AT_ONCE)))
                await _listed(client, f"{names.WAITING_ATTRIBUTE} = 'approval'", opened := opened + _AT_ONCE)
            figures = [await _ms(client.pending(limit=25)), await _page("/", "pay"), await _ms(slack_pass())]
            rows.append(_row(size, figures))
    table(["Open requests", "`pending(limit=25)`, ms", "The inbox", "Wording them all for Slack", "MB"], rows)


async def _listed(client: Client, query: str, count: int) -> None:
    async def enough() -> bool:
        await asyncio.sleep(0.2)
        return (await client.temporal.count_workflows(query)).count >= count

    await eventually(enough, 600)


@asynccontextmanager
async def new_console() -> AsyncIterator[httpx2.AsyncClient]:
    """A browser on a console that has nothing cached."""
    async with serve_console(await connect(), port=0, dev_reviewer="bench") as console:
        token = {"Authorization": f"Bearer {(console.sign_in_url or '').partition('token=')[2]}"}
        async with httpx2.AsyncClient(
            base_url=console.url, headers=token, timeout=120, trust_env=False
        ) as browser:
            yield browser


async def _page(path: str, expected: str) -> float:
    async with new_console() as browser:
        began = time.perf_counter()
        assert expected in (await browser.get(path)).text, path
        return 1000 * (time.perf_counter() - began)


async def _ms(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return 1000 * (time.perf_counter() - began)


def _row(size: int, figures: list[float]) -> list[str]:
    return [f"{n:,.0f}" for n in (size, *figures, psutil.Process().memory_info().rss / 1e6)]
