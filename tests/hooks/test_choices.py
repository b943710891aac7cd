"""Instructions, tools and models that are chosen for each user message."""

import asyncio
import json
import re
from contextlib import nullcontext

import pytest

from tests.support.agents import Till, echo, scripted
from tests.support.histories import stored
from tests.support.vendor import Call, Failure, Reply, Vendor
from tests.support.waiting import request_of, story
from toolbridge import Agent, Guard, Model, RunFailed, ToolContext, tool
from toolbridge.activities.model import clients
from toolbridge.records import names
from toolbridge.testing import ScriptedModel, call
from toolbridge.worker import serve as serving

PAY = {"order": "A", "cents": 5}


@pytest.mark.slow
@pytest.mark.history
async def test_instructions_are_written_once_for_each_message_and_stored_only_when_they_change(client, serve):
    texts = iter(["In Welsh.", "In Welsh.", "In Dutch."])

    def respond(request):
        if len(vendor.requests) == 1:
            return Failure(500)
        return (
            Reply(request.instructions)
            if request.messages[-1].role == "tool"
            else Reply(calls=[Call("echo", {"text": "."})])
        )

    with Vendor(respond) as vendor:
        await serve(Agent("agent", vendor.model("openai"), lambda ctx: next(texts), [echo]))
        chat = client.chat("agent")
        for _ in range(3):
            await chat.send("Hello.")
    await chat.close()
    assert [request.instructions for request in vendor.requests] == ["In Welsh."] * 5 + ["In Dutch."] * 2
    assert (await stored(chat)).count(b'"instructions":"In Welsh."') == 1


async def test_hooks_and_tools_are_told_of_the_run(client, serve):
    seen = []

    @tool(effect="read")
    def look(ctx: ToolContext):
        """Look."""
        seen.append(ctx)

    async def instructions(ctx):
        seen.append(ctx)
        return "Be brief."

    await serve(Agent("agent", ScriptedModel([call("look"), "Done."]), instructions, [look]))
    for prompt in ("Short.", "Long. " * 5000):
        seen.clear()
        run = await client.start("agent", prompt, context={"tenant": "t-1"}, by="web")
        await run.result()
        told = [(ctx.prompt, ctx.context, ctx.started_by, ctx.workflow_id) for ctx in seen]
        assert told == [(prompt, {"tenant": "t-1"}, "web", run.id)] * 2


@pytest.mark.parametrize("answer", [False, 1, "yes", None])
async def test_a_tool_that_is_not_exactly_on_is_not_offered_listed_or_run(launch, answer):
    till = Till(enabled=lambda ctx: answer)
    with Vendor(
        lambda request: Reply("Done.") if request.results else Reply(calls=[Call("pay", PAY)])
    ) as vendor:
        agent = Agent("agent", vendor.model("chat"), tools=[till.tool, echo], tool_choice="pay")
        (made,) = (await (await launch(agent)).result()).calls
    assert (made.result, till.runs) == ("There is no tool named 'pay'. The tools are: echo.", [])
    assert b"pay" not in vendor.requests[0].raw


async def test_a_model_hook_routes_by_the_prompt_and_falls_back(client, serve):
    with Vendor(lambda r: Failure(401) if r.model == "broken" else Reply(r.model)) as vendor:

        def choose(ctx):
            return (
                [vendor.model("chat:broken"), vendor.model("chat:large")]
                if "hard" in ctx.prompt
                else "chat:small"
            )

        with pytest.MonkeyPatch.context() as env:
            env.setenv("CHAT_BASE_URL", vendor.url("chat"))
            await serve(Agent("agent", choose))
            chat = client.chat("agent")
            assert [(await chat.send(text)).text for text in ("easy", "hard", "easy")] == [
                "small",
                "large",
                "small",
            ]
    assert [event.model for event in await story(chat) if event.kind == "retry"] == ["chat:broken"]


@pytest.mark.parametrize("name", ["openai", "anthropic", "google"])
async def test_a_model_from_a_hook_is_priced_and_keeps_its_native_state(client, serve, name):
    with Vendor(
        lambda r: Reply("Done.") if r.results else Reply(calls=[Call("echo", {"text": "."})])
    ) as vendor:
        await serve(
            Agent("fixed", vendor.model(name), tools=[echo]),
            Agent("chosen", lambda ctx: vendor.model(name), tools=[echo]),
        )
        fixed = await (await client.start("fixed", "Go.")).result()
        vendor._call_numbers = iter(range(1, 9))
        chosen = await (await client.start("chosen", "Go.")).result()
    assert (chosen.cost, vendor.requests[3].raw) == (fixed.cost, vendor.requests[1].raw)
    assert chosen.cost


def broken(ctx):
    raise KeyError("sk-secret")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"model": broken}, "The hook model failed. It raised KeyError."),
        ({"model": lambda ctx: "sk-secret"}, "The hook model failed. It must return a spec"),
        ({"model": lambda ctx: "openai"}, "OPENAI_API_KEY is not set"),
        (
            {"instructions": lambda ctx: None},
            "The hook instructions failed. It must return text, not NoneType.",
        ),
        ({"tools": [Till(enabled=broken).tool]}, "The hook enabled of pay failed."),
    ],
    ids=["raises", "no_model", "no_key", "no_text", "enabled"],
)
async def test_a_hook_that_keeps_failing_fails_the_run_by_name(launch, options, told):
    run = await launch(Agent("agent", **{"model": ScriptedModel(["Never."])} | options))
    with pytest.raises(RunFailed, match=re.escape(told)):
        await run.result()
    assert b"sk-secret" not in await stored(run)


@pytest.mark.slow
@pytest.mark.history
async def test_a_hook_is_retried_and_its_failure_leaves_a_chat_open(client, serve):
    answers = iter([OSError, "Fine.", OSError, OSError, OSError, "Fine."])

    def instructions(ctx):
        if (answer := next(answers)) is OSError:
            raise OSError
        return answer

    await serve(Agent("agent", ScriptedModel(lambda said: f"{len(said)}"), instructions))
    chat = client.chat("agent")
    assert (await chat.send("One.")).text == "1"
    with pytest.raises(RunFailed, match="The hook instructions failed"):
        await chat.send("Two.")
    assert (await chat.send("Three.")).text == "3"
    await chat.close()


@pytest.mark.slow
async def test_200_tenants_at_once_and_nothing_crosses(client, serve, monkeypatch):
    monkeypatch.setattr(clients, "_MOST_IDLE", 20)

    def tenant_tool(number):
        @tool(effect="read", name=f"plan{number}", enabled=lambda ctx: ctx.context["tenant"] % 3 == number)
        async def plan(ctx: ToolContext):
            """Look."""
            return f"data of tenant-{ctx.context['tenant']}"

        return plan

    def respond(request):
        sent = request.body["messages"]
        if sent[-1]["role"] == "tool":
            return Reply(sent[-1]["content"])
        return Reply(calls=[Call(request.body["tools"][0]["function"]["name"])])

    def model(ctx):
        tenant = ctx.context["tenant"]
        return Model(
            "chat:m",
            base_url=vendor.url("chat"),
            api_key=f"key-tenant-{tenant}",
            headers={"x-org": f"tenant-{tenant}"},
        )

    with Vendor(respond, checked=False) as vendor:
        language = lambda ctx: f"Speak the language of tenant-{ctx.context['tenant']}."  # noqa: E731
        await serve(Agent("agent", model, language, [tenant_tool(number) for number in range(3)]))
        runs = await asyncio.gather(
            *(client.start("agent", f"I am tenant-{n}", context={"tenant": n}) for n in range(200))
        )
        results = [await run.result() for run in runs]

    assert [result.text for result in results] == [f"data of tenant-{n}" for n in range(200)]
    tenants_by_connection = {}
    for request in vendor.requests:
        [tenant] = set(re.findall(r"tenant-(\d+)", request.raw.decode() + json.dumps(request.headers)))
        assert request.headers["authorization"] == f"Bearer key-tenant-{tenant}"
        assert [t["function"]["name"] for t in request.body["tools"]] == [f"plan{int(tenant) % 3}"]
        tenants_by_connection.setdefault(request.connection, set()).add(tenant)
    assert len(vendor.requests) >= 400
    assert len(tenants_by_connection) >= 200
    assert b"key-tenant" not in await stored(runs[7])


async def test_clients_are_reused_and_the_idle_ones_are_bounded(monkeypatch):
    monkeypatch.setattr(clients, "_MOST_IDLE", 2)
    pool, headers = clients.ModelClients([]), {}

    async def client_of(tenant):
        headers["x-org"] = tenant  # one dict that a careless hook changes
        async with pool.using(Model("chat:m", base_url="http://127.0.0.1:9", headers=headers)) as provider:
            return provider

    first = await client_of("a")
    assert await client_of("a") is first
    assert await client_of("b") is not first
    await client_of("c")
    assert await client_of("a") is not first
    await pool.close()


async def test_a_run_survives_a_deploy_that_changes_every_hook(client):
    def respond(request):
        return (
            Reply(f"{request.model} {request.instructions}")
            if request.results
            else Reply(calls=[Call("pay", PAY)])
        )

    def release(name, *, on):
        till = Till(approval=True, enabled=lambda ctx: on)
        guard = Guard(
            message=lambda text, ctx: f"{text} ({name})", answer=lambda text, ctx: f"{text} ({name})"
        )
        hooks = {"model": lambda ctx: vendor.model(f"chat:{name}"), "instructions": lambda ctx: f"Be {name}."}
        return Agent(
            "agent", tools=[till.tool, echo], guard=guard, deps=lambda: nullcontext(name), **hooks
        ), till

    with Vendor(respond) as vendor:
        chat = client.chat("agent")
        async with serving(client, [release("old", on=True)[0]]):
            await chat.submit("Pay.", "first")
            request = await request_of(chat)
        agent, till = release("new", on=False)
        async with serving(client, [agent]):
            await chat.approve(request.id, by="reviewer-1")
            replies = [
                (await chat.send(text, id=id)).text for text, id in [("Pay.", "first"), ("More.", "second")]
            ]
    assert replies == ["new Be old. (new)", "new Be new. (new)"]
    assert [(ctx.deps, ctx.prompt) for *_, ctx in till.runs] == [("new", "Pay. (old)")]
    assert [b'"pay"' in json.dumps(r.body["tools"]).encode() for r in vendor.requests] == [
        True,
        True,
        False,
        False,
    ]


async def test_hooks_that_a_deploy_adds_apply_to_a_message_that_is_under_way(client):
    with Vendor(lambda r: Reply(r.instructions) if r.results else Reply(calls=[Call("pay", PAY)])) as vendor:
        async with serving(
            client, [Agent("agent", vendor.model("chat"), "Old.", [Till(approval=True).tool])]
        ):
            run = await client.start("agent", "Pay.")
            request = await request_of(run)
        tools = [Till(approval=True, enabled=lambda ctx: False).tool, echo]
        async with serving(
            client, [Agent("agent", lambda ctx: vendor.model("chat"), lambda ctx: "New.", tools)]
        ):
            await run.approve(request.id, by="reviewer-1")
            assert (await run.result()).text == "New."
    assert [t["function"]["name"] for t in vendor.requests[1].body["tools"]] == ["echo"]


async def test_an_agent_with_no_hooks_schedules_nothing_for_them(launch):
    run = await launch(scripted(["Done."]))
    await run.result()
    assert names.PREPARE.encode() not in await stored(run)
