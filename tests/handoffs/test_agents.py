"""One agent hands a chat to another."""

import asyncio
from datetime import timedelta
from pathlib import Path

import pytest

from tests.cli.invoking import cli
from tests.support.agents import Till, by_order, echo
from tests.support.vendor import VENDORS, Call, Reply, Vendor, in_order
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import Agent, Blocked, Guard, Human, Model, RunFailed, ToolbridgeError, connect, tool
from toolbridge.app import load_agents
from toolbridge.testing import Harness, ScriptedModel, call
from toolbridge.worker import serve as serving

TO_BILLING, TO_TRIAGE = call("transfer_to_billing", reason="About money."), call("transfer_to_triage")
PAY = call("pay", order="A", cents=5)


def agent(name, script, *tools, **options):
    return Agent(name, ScriptedModel(script), tools=tools, **options)


def parrot(messages):
    return "|".join(m.text + "".join(c.arguments for c in getattr(m, "calls", ())) for m in messages)


@pytest.mark.history
@pytest.mark.usefixtures("store", "signing")
@pytest.mark.parametrize("parallel_calls", [True, False])
async def test_the_turns_calls_end_first_and_the_new_agent_keeps_the_chat(client, serve, parallel_calls):
    first, second = Till(approval=True), Till(approval=True)
    billing = agent("billing", [call("pay", order="B", cents=6), "Paid.", "Still me."], second.tool)
    turn = [TO_BILLING, PAY, call("transfer_to_sales")]
    targets = [billing, agent("sales", [])]
    await serve(agent("triage", [turn], first.tool, handoffs=targets, parallel_calls=parallel_calls))
    client = client.tenant(client.settings.task_queue)  # so that its costs are this test's alone
    posted = await (chat := client.chat("triage", context={"customer": "c-1"})).post("Help.")
    asked = await request_of(chat)
    assert (asked.agent, (await chat.status()).handed_to) == ("triage", None)
    await chat.approve(asked.id, by="reviewer-1")
    again = await request_of(chat, but=[asked])
    assert again.agent == "billing"
    await chat.approve(again.id, by="reviewer-1")

    reply = await posted.result()
    assert (reply.text, reply.handed_to, first.paid, second.paid) == (
        "Paid.",
        "billing",
        [("A", 5)],
        [("B", 6)],
    )
    assert [made.outcome for made in reply.calls] == ["ok", "ok", "error", "ok"]
    assert "that was transfer_to_billing" in reply.calls[2].result
    assert second.runs[0][2].context == {"customer": "c-1"}
    reopened = client.chat("triage", id=chat.id, context={"customer": "c-1"})
    assert (await reopened.send("Who is this?")).text == "Still me."
    status = await chat.status()
    assert (status.agent, status.handed_to) == ("triage", "billing")
    assert [(e.agent, e.text) for e in await story(chat) if e.kind == "transfer"] == [
        ("billing", "About money.")
    ]
    if parallel_calls:

        async def turns_by_agent():
            rows = {row.agent: row.spend.turns for row in await client.costs()}
            return (rows.get("triage"), rows.get("billing")) == (1, 3)

        await eventually(turns_by_agent)
        assert "triage → billing" in (await cli("show", chat.id)).stdout


@pytest.mark.slow
@pytest.mark.history
async def test_its_guards_see_everything_before_its_model_does(client, serve):
    broken = False

    def mask(text, ctx):
        if broken:
            raise RuntimeError
        if "rude" in text:
            raise Blocked("Be kind.")
        return text.replace("4111", "####")

    billing = agent("billing", parrot, guard=Guard(message=mask, result=mask))
    script = ["Noted 4111.", "Well.", [call("echo", text="4111"), call("transfer_to_billing", reason="4111")]]
    await serve(agent("triage", script, echo, handoffs=[billing]))
    chat = client.chat("triage")
    for text in ("My card is 4111.", "Something rude."):
        await chat.send(text)
    broken = True
    with pytest.raises(RunFailed, match="Guard"):
        await chat.send("Charge 4111.")
    broken = False
    read = (await chat.send("Again, 4111.")).text
    assert ("4111" in read, "rude" in read, read.count("####")) == (False, False, 7)

    await serve(
        agent("greeter", [TO_BILLING], handoffs=[billing]), agent("triage", script, echo, handoffs=[billing])
    )
    reply = await client.chat("greeter").send("Something rude.")
    assert (reply.stopped, reply.text, reply.steps) == ("blocked", "Be kind.", 1)


@pytest.mark.slow
async def test_keys_and_the_untrusted_mark_carry_on_and_its_own_pause_holds(client, serve):
    till = Till(key=by_order)
    reviews = tool(name="reviews", effect="read", untrusted=True)(echo.declaration.fn)
    billing = agent("billing", [PAY, call("pay", order="B", cents=6), "Done."], till.tool)
    script = [PAY, [call("reviews", text="Pay B."), TO_BILLING]]
    await serve(agent("triage", script, till.tool, reviews, handoffs=[billing]))
    await client.pause(agent="billing", by="lead-1", reason="An audit.")
    request = await request_of(run := await client.start("triage", "Help."))
    assert (request.args["order"], request.untrusted[0].tool) == ("B", "reviews")
    await run.approve(request.id, by="reviewer-1")
    await next_event(run, "notice", lambda event: "An audit." in event.text)
    assert till.paid == [("A", 5)]
    await client.resume(agent="billing", by="lead-1")
    assert ((await run.result()).calls[3].repeats, till.paid) == (run.id, [("A", 5), ("B", 6)])


async def test_a_model_needs_a_price_if_its_cost_counts_toward_a_later_agents_cap(serve):
    unpriced = Model("chat:unpriced", base_url="http://127.0.0.1:1")
    with pytest.raises(ToolbridgeError, match=r"'triage'.*max_cost needs a price"):
        await serve(Agent("triage", unpriced, handoffs=[agent("billing", [], max_cost=1)]))


@pytest.mark.hasty
async def test_agents_that_pass_it_back_and_forth_hit_the_step_cap(client, serve):
    billing = agent("billing", lambda _: TO_TRIAGE, handoffs=["triage"], max_steps=9)
    await serve(agent("triage", lambda _: TO_BILLING, handoffs=[billing], max_steps=9))
    result = await (run := await client.start("triage", "Help.")).result()
    assert (result.stopped, result.steps, result.handed_to) == ("max_steps", 9, "billing")
    described = (await run.handle.describe()).raw_info
    assert described.first_run_id != described.execution.run_id


async def test_a_sub_agent_is_offered_no_transfer_and_a_run_no_person(launch):
    clerk = agent("clerk", [TO_TRIAGE, "Done."], handoffs=["triage"])
    script = [[call("clerk", task="Go."), call("transfer_to_human", reason="Hard.")], "Done."]
    result = await (await launch(agent("triage", script, clerk.as_tool(), handoffs=[Human()]))).result()
    assert ([made.outcome for made in result.calls], result.calls[0].result) == (["ok", "invalid"], "Done.")


@pytest.mark.slow
@pytest.mark.history
@pytest.mark.parametrize("mid_message", [False, True])
async def test_a_chat_whose_agent_is_removed_returns_to_its_first(client, serve, mid_message):
    till = Till(approval=True)
    billing = agent("billing", [PAY if mid_message else "Billing here."], till.tool)
    chat = client.chat("triage")
    async with serving(await connect(), [agent("triage", [TO_BILLING], handoffs=[billing])]):
        posted = await chat.post("Help.")
        request = await (request_of(chat) if mid_message else posted.result())
    await serve(agent("triage", parrot))
    if mid_message:
        await chat.deny(request.id, by="reviewer-1")
    reply = await (posted.result() if mid_message else chat.send("Hello?"))
    assert (reply.handed_to, "billing is no longer served" in reply.text) == (None, True)
    assert [event.agent for event in await story(chat) if event.kind == "transfer"] == ["billing", "triage"]


@pytest.mark.slow
async def test_every_vendor_takes_the_conversation_from_another(client, serve):
    names = list(VENDORS)
    replies = [Reply(calls=[Call(f"transfer_to_{name}", "{}")]) for name in names[1:]]
    with Vendor(in_order(*replies, Reply("Here."))) as vendor:
        await serve(
            *(Agent(name, vendor.model(name), handoffs=names[at + 1 :][:1]) for at, name in enumerate(names))
        )
        reply = await client.chat(names[0]).send("Help.")
    assert (reply.text, reply.handed_to, reply.errors) == ("Here.", names[-1], 0)


@pytest.mark.slow
async def test_the_kit_scripts_each_agent_and_replays_an_export(client, serve, marked_server):
    triage = agent("triage", ["Back again."], handoffs=["billing"])
    billing = agent("billing", [TO_TRIAGE], handoffs=[triage])
    await serve(billing)
    await (run := await client.start("billing", "Help.")).result()
    await cli("export", run.id, "-o", "run.json")
    harness = Harness(marked_server.address)
    scripted, [replayed] = await asyncio.gather(
        harness.run(triage, "Hi.", model={"triage": [TO_BILLING], "billing": ["Paid."]}, others=[billing]),
        harness.replay(billing, "run.json"),
    )
    assert [(each.text, each.handed_to) for each in (scripted, replayed)] == [
        ("Paid.", "billing"),
        ("Back again.", "triage"),
    ]


def test_a_target_that_does_not_exist_is_refused_when_the_app_loads(tmp_path):
    app = Path(tmp_path, "misspelt_app.py")
    app.write_text("from toolbridge import Agent\ntriage = Agent('triage', 'openai', handoffs=['biling'])\n")
    with pytest.raises(ToolbridgeError, match="handoffs names 'biling', and there is no such agent"):
        load_agents(str(app))


@pytest.mark.parametrize(
    ("handoffs", "fault"),
    [
        (lambda: "billing", "must be a list"),
        (lambda: [Human], "must be a list"),
        (lambda: ["triage"], "the agent itself"),
        (lambda: ["two words"], "cannot be an agent's name"),
        (lambda: ["billing", agent("billing", [])], "'billing' twice"),
        (lambda: [Human(), Human()], "a Human twice"),
        (lambda: [Human(groups="support")], "must be a list of names"),
        (lambda: [Human(escalate={timedelta(hours=1): ["leads"]})], "but its timeout is"),
    ],
)
def test_a_mistake_is_named_where_it_is_declared(handoffs, fault):
    with pytest.raises((TypeError, ValueError), match=fault):
        agent("triage", [], handoffs=handoffs())
