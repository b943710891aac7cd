"""Each limit at its value and just past it, where payloads are largest: encrypted, signed and archived."""

import base64
import re
from functools import partial

import httpx2
import pytest
from fastapi import FastAPI

from tests.audit.archived import archived
from tests.support.agents import Till, scripted, unique
from tests.support.waiting import next_event, request_of
from toolbridge import Agent, Approval, File, Pending, Tool, ToolbridgeError, tool
from toolbridge.agui import chat_router
from toolbridge.console import serve_console
from toolbridge.providers.scripted import ScriptedCall
from toolbridge.records.text import compact_json
from toolbridge.testing import ScriptedModel, call

pytestmark = [
    pytest.mark.slow,
    pytest.mark.own_server,
    pytest.mark.usefixtures("store", "encryption", "signing"),
]
PAY = call("pay", order="A", cents=1)


async def holds_at(limit, attempt):
    """`attempt(size)` gives `None` if it went through, and else gives or raises the refusal."""
    assert await attempt(limit) is None
    try:
        refusal = await attempt(limit + 1)
    except ToolbridgeError as error:
        refusal = str(error)
    assert re.search(rf"\b({limit}|{limit:,})\b", refusal or "It went through."), (limit, refusal)


def as_json(size, name="a"):
    """An object of exactly this many bytes."""
    return {name: "x" * (size - len(compact_json({name: ""})))}


def blob(size):
    return File(b"\x00\xff" * (size // 2) + b"\x00" * (size % 2), "application/zip", name="a.zip")


async def test_what_a_caller_sends(client, serve):
    await serve(scripted(lambda messages: "Done."))

    async def start(prompt="Go.", client=client, **options):
        assert (await (await client.start("agent", prompt, **options)).result()).text == "Done."

    async def seeded(size):
        await client.chat("agent", history=[{"role": "user", "content": "x" * size}]).send("x" * 500_000)

    await holds_at(
        500_000, lambda size: start("x" * size, context=as_json(16_000), id=unique().ljust(200, "x"))
    )
    await holds_at(16_000, lambda size: start(context=as_json(size)))
    await holds_at(200, lambda size: start(id="x" * size, client=client.tenant("t" * 64)))
    await holds_at(64, lambda size: start(client=client.tenant("t" * size)))
    await holds_at(200, lambda size: start(by="x" * size))
    await holds_at(20_000_000, lambda size: start(files=[blob(size)]))
    await holds_at(10, lambda size: start(files=[blob(n + 2) for n in range(size)]))
    await seeded(499_000)
    with pytest.raises(ToolbridgeError, match="500,000"):
        await seeded(500_001)


async def test_what_a_model_and_a_hook_give(client, serve):
    def asked(messages):
        kind, size = messages[0].text.split()
        if len(messages) > 1 or kind == "instructions":
            return "Done."
        return {
            "calls": lambda: [call("look", n=n) for n in range(int(size))],
            "children": lambda: [call("child", task=f"Task {n}.") for n in range(int(size))],
            "answer": lambda: "x" * int(size),
        }[kind]()

    def instructions(ctx):
        return "x" * int(ctx.prompt.split()[1]) if ctx.prompt.startswith("instructions") else ""

    look = Tool.from_schema(
        "look", "Look.", {"additionalProperties": True}, lambda *_: "Seen.", effect="read"
    )
    child = Agent("child", ScriptedModel(["Done."])).as_tool()
    await serve(Agent("agent", ScriptedModel(asked), instructions, [look, child]))

    async def given(kind, size):
        run = await client.start("agent", f"{kind} {size}")
        result = await run.result()
        if kind in ("calls", "children"):
            ran = [made.outcome for made in result.calls].count("ok")
            told = [e.text for e in [e async for e in run.events()] if e.kind == "notice"]
            return None if ran == size else " ".join([*told, *(made.result for made in result.calls)])
        return None if result.stopped == "done" else result.stopped

    await holds_at(128, partial(given, "calls"))
    await holds_at(10, partial(given, "children"))
    await holds_at(200_000, partial(given, "instructions"))
    assert [await given("answer", size) for size in (250_000, 250_001)] == [None, "truncated"]


async def test_the_largest_call_is_approved_paid_archived_and_undone(client, serve):
    undone = []
    big = Tool.from_schema(
        "pay",
        "Pay.",
        {"additionalProperties": True},
        lambda args, ctx: "r" * 149_990,
        approval=Approval(quorum=2),
        key=lambda args, ctx: ctx.workflow_id,
        undo=lambda args, result, ctx: undone.append(len(result)),
    )

    def asked(messages):
        return (
            ScriptedCall(name="pay", arguments=compact_json(as_json(int(messages[0].text))))
            if len(messages) == 1
            else "Done."
        )

    await serve(scripted(asked, big))
    who = {"by": "n" * 200, "groups": [f"{n:02}".ljust(100, "g") for n in range(70)]}

    async def paid(size):
        run = await client.start("agent", str(size), context=as_json(16_000))
        if size <= 100_000:
            request = await request_of(run)
            for number, letter in enumerate("bcdefghijk"):  # each edit is one more version in the record
                await run.approve(request.id, by=f"lead-{number}", args=as_json(size, letter))
                [request] = (await run.status()).requests
            await run.approve(request.id, **who)
        [made] = (await run.result()).calls
        if made.outcome != "ok":
            return made.result
        await (await run.undo(made.id, **who, reason="r" * 2000)).result()
        return None

    await holds_at(100_000, paid)
    [record] = await archived(client, 1, tool="pay")
    assert (undone, len(record.call.requests)) == ([149_990], 11)


async def test_what_people_and_webhooks_send(client, serve):
    @tool(effect="read")
    def wait() -> Pending:
        """Wait."""
        return Pending("Waiting.")

    scripts = {"pay": PAY, "wait": call("wait"), "talk": "Done."}
    await serve(
        scripted(lambda m: scripts[m[0].text] if len(m) == 1 else "Done.", Till(approval=True).tool, wait)
    )

    async def denied(**fields):
        run = await client.start("agent", "pay")
        await run.deny((await request_of(run)).id, **{"by": "lead-1"} | fields)

    async def completed(size):
        run = await client.start("agent", "wait")
        await run.complete((await next_event(run, "pending")).wait.call_id, result="x" * size)
        assert (await run.result()).calls[0].outcome == "ok"

    async def said(size):
        await chat.say("x" * size, by="lead-1")

    chat = client.chat("agent")
    await chat.send("talk")
    await chat.take_over(by="lead-1")
    await holds_at(2000, lambda size: denied(reason="x" * size))
    await holds_at(200, lambda size: denied(by="x" * size))
    await holds_at(500_000, completed)
    await holds_at(20_000, said)


async def test_through_the_console_and_a_web_front_end(client, serve):
    await serve(scripted(lambda messages: "Done."))
    app = FastAPI()
    app.include_router(
        chat_router("agent", client=client, context=lambda: {"customer": "c-1"}), prefix="/chat"
    )
    async with (
        serve_console(client, port=0, dev_reviewer="lead-1") as console,
        httpx2.AsyncClient(base_url=console.url, timeout=60, trust_env=False) as api,
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1") as browser,
    ):
        api.headers["Authorization"] = f"Bearer {console.sign_in_url.partition('token=')[2]}"

        async def started(**fields):
            reply = await api.post(
                "/api/runs", json={"agent": "agent", "prompt": "Go.", "id": (id := unique())} | fields
            )
            if not reply.is_success:
                return reply.text
            await client.run(id).result()
            assert "Done." in (await api.get(f"/runs/{id}")).text
            return None

        async def sent(content):
            message = {"id": "m-1", "role": "user", "content": content}
            reply = await browser.post(
                "/chat", json={"threadId": unique(), "runId": "r", "messages": [message]}
            )
            return None if "RUN_FINISHED" in reply.text else reply.text

        def encoded(size):
            return base64.b64encode(blob(size).data).decode()

        def attached(size):
            source = {"type": "data", "value": encoded(size), "mimeType": "application/zip"}
            return [{"type": "document", "source": source}]

        await holds_at(500_000, lambda size: started(prompt="x" * size))
        await holds_at(16_000, lambda size: started(context=as_json(size)))
        await holds_at(20_000_000, lambda size: started(files=[{"name": "a.zip", "data": encoded(size)}]))
        await holds_at(500_000, lambda size: sent("x" * size))
        await holds_at(20_000_000, lambda size: sent(attached(size)))
