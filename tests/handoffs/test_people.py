"""A person takes a chat, asked or not, talks to the customer, and hands it back."""

import asyncio
from datetime import timedelta

import pytest

from tests.support.agents import Till, scripted
from tests.support.pictures import PDF
from tests.support.waiting import eventually, next_event, request_of, story
from tests.undo.shop import Shop
from toolbridge import Agent, Blocked, DecisionRefused, File, Guard, Human, ToolbridgeError, connect
from toolbridge.audit.verifying import verification_of
from toolbridge.records import names
from toolbridge.records.handoffs import StaffAct
from toolbridge.testing import Harness, ScriptedModel, call
from toolbridge.worker import serve as serving

ANN, BOB = {"by": "ann", "groups": ["support"]}, {"by": "bob", "groups": ["support"]}
LINES = {
    "person": call("transfer_to_human", reason="They are upset."),
    "pay": call("pay", order="A", cents=1),
    "delegate": call("clerk", task="pay"),
    "exchange": call("exchange", order="A", cents=1),
}


def front(messages):
    """Does as the latest message says, and else repeats all that it has read."""
    return LINES.get(messages[-1].text) or "|".join(m.text for m in messages)


def changed(chat, change):
    return next_event(chat, "takeover", lambda event: event.change == change)


def mask(text, ctx):
    if text == "rude":
        raise Blocked("Be kind.")
    return text.replace("4111", "####")


@pytest.mark.slow
@pytest.mark.history
@pytest.mark.usefixtures("store", "signing")
async def test_a_person_is_asked_for_answers_all_that_wait_and_hands_it_back(client, serve, env):
    told = []
    await serve(
        scripted(
            front, handoffs=[Human(groups=["support"])], guard=Guard(message=mask), on_request=told.append
        )
    )
    north = client.tenant("north")
    chat = north.chat("agent", context={"customer": "c-1"})
    first = await chat.post("person")
    [listed] = await eventually(north.handoffs)
    assert (listed.id, listed.state, listed.takeover.reason) == (chat.id, "waiting", "They are upset.")
    assert await client.tenant("south").handoffs() == []
    [request] = await eventually(lambda: told)
    assert (request.kind, request.preview, request.groups) == ("handoff", "They are upset.", ["support"])
    second = await chat.post("My card is 4111.")
    assert (await chat.send("rude")).text == "Be kind."

    with pytest.raises(DecisionRefused, match="someone in support"):
        await chat.take_over(by="eve")
    assert (await chat.take_over(**ANN)).status == "settled"
    for refused in (chat.take_over(**BOB), chat.say("Hi.", by="bob"), chat.release(by="bob")):
        with pytest.raises(DecisionRefused, match="ann has this chat"):
            await refused
    for _ in range(2):
        await chat.say("Not 4111 again!", by="ann", files=[File(PDF.data, name="label.pdf")], id="s-1")
    replies = [await first.result(), await second.result()]
    assert {(r.text, r.staff, r.files[0].name) for r in replies} == {("Not 4111 again!", "ann", "label.pdf")}
    assert [r.steps for r in replies] == [1, 0]

    await chat.take_over(**BOB, instead_of="ann")
    third = await chat.post("And now?")
    await next_event(chat, "message", lambda event: event.message_id == third.id)
    await chat.release(by="bob", note="A regular.")
    reply = await third.result()
    assert (reply.staff, "4111" in reply.text) == (None, False)
    for words in ("My card is ####.", "Not #### again!", "label.pdf", "And now?", "A regular."):
        assert words in reply.text
    assert [event.note async for event in third.events() if event.kind == "takeover"] == [None]
    assert [event.note for event in await story(chat) if event.note] == ["A regular."]
    assert {"role": "assistant", "content": "Not 4111 again!"} in await chat.history()
    assert ((await chat.status()).takeover, (await chat.status()).state) == (None, "running")

    async def archived():
        records = [record async for record in north.audit()]
        return len(records) == 4 and records

    proofs = {
        (r.call.tool, verification_of(r, client.settings.trusted_keys)) for r in await eventually(archived)
    }
    assert proofs == {(f"toolbridge.{act}", "verified") for act in ("take_over", "say", "release")}

    signals = (
        e.workflow_execution_signaled_event_attributes for e in (await chat.handle.fetch_history()).events
    )
    acts = [
        (await client.temporal.data_converter.decode(s.input.payloads, [StaffAct]))[0]
        for s in signals
        if s.signal_name == names.STAFF
    ]
    await chat.handle.signal(names.STAFF, acts[1])
    env.delenv("TOOLBRIDGE_SIGNING_KEY")
    with pytest.raises(DecisionRefused, match="not signed"):
        await (await connect()).chat("agent", id=chat.id).take_over(**ANN)
    assert (acts[1].action, acts[1].by, (await chat.status()).takeover) == ("take_over", "ann", None)


@pytest.mark.history
async def test_taking_over_withdraws_requests_in_the_tree_and_waits_for_an_effect(client, serve):
    go_on = asyncio.Event()
    gated, slow = Till(approval=True), Till(go_on.wait)
    clerk = Agent("clerk", ScriptedModel(front), tools=[gated.tool])
    await serve(scripted([[LINES["delegate"], LINES["pay"]]], clerk.as_tool(), slow.tool))
    posted = await (chat := client.chat("agent")).post("Go.")
    request = await request_of(chat)
    await eventually(lambda: slow.runs)
    taking = asyncio.create_task(chat.take_over(by="ann"))
    await next_event(chat, "settled")
    with pytest.raises(DecisionRefused, match="has not stopped yet"):
        await chat.say("Hello.", by="ann")
    with pytest.raises(DecisionRefused, match="Too late"):
        await client.run(request.workflow_id).approve(request.id, by="reviewer-1")
    assert not taking.done()
    go_on.set()
    await taking
    await chat.say("It is paid.", by="ann")
    reply = await posted.result()
    assert (reply.text, reply.steps, reply.calls[1].outcome, gated.runs) == ("It is paid.", 1, "ok", [])


@pytest.mark.slow
async def test_a_saga_is_rolled_back_first_and_a_person_is_told_what_it_waits_for(client, serve):
    shop = Shop(ship={"approval": True}, refund={"approval": True})
    await serve(scripted(front, shop.saga))
    await (chat := client.chat("agent")).post("exchange")
    shipping = await request_of(chat)
    verdict = await chat.take_over(by="ann")
    assert (verdict.status, (await chat.status()).takeover.state) == ("counted", "stopping")
    await chat.approve((await request_of(chat, but=[shipping])).id, by="reviewer-1")
    assert (await changed(chat, "taken")).by == "ann"
    assert shop.log == ["reserve", "charge", "refund", "release"]


@pytest.mark.history
async def test_a_turn_under_way_is_abandoned_and_asked_again_on_release(client, serve):
    turns = []

    async def held_up(text, ctx):
        turns.append(text)
        await asyncio.sleep(15 * (len(turns) == 1))
        return text

    await serve(scripted(lambda messages: f"After {len(messages)}.", guard=Guard(answer=held_up)))
    posted = await (chat := client.chat("agent")).post("Hello.")
    await eventually(lambda: turns)
    await chat.take_over(by="ann")
    await chat.release(by="ann")
    assert (await posted.result()).text == "After 3."
    assert [event.text for event in await story(chat) if event.kind == "turn"] == ["After 3."]


@pytest.mark.history
@pytest.mark.slow
async def test_it_escalates_returns_from_a_holder_who_left_and_at_last_goes_back_to_the_agent(client, serve):
    told, brief = [], timedelta(seconds=0.3)
    terms = {"groups": ["support"], "escalate": {brief: ["leads"]}, "idle_timeout": brief}
    await serve(
        scripted(front, handoffs=[Human(**terms, timeout=timedelta(seconds=2))], on_request=told.append)
    )
    chat = client.chat("agent")
    await chat.send("Hello.")
    await chat.take_over(by="lee", groups=["leads"])
    reply = await chat.send("Anyone?")
    assert "No member of staff took the chat in time" in reply.text
    changes = [event.change for event in await story(chat) if event.change]
    assert changes == ["taken", "lapsed", "escalated", "expired"]
    await eventually(lambda: len(told) == 2)
    assert sorted(request.groups for request in told) == [["support"], ["support", "leads"]]
    assert "lee had it" in told[0].preview


@pytest.mark.slow
@pytest.mark.hasty
@pytest.mark.own_server
@pytest.mark.usefixtures("store", "signing", "encryption")
async def test_it_outlasts_workers_and_continue_as_new(client, serve):
    agent, chat = scripted(front, handoffs=[Human()]), client.chat("agent")
    async with serving(await connect(), [agent]):
        first = await chat.post("person")
        await changed(chat, "asked")
    await serve(agent)
    await chat.take_over(by="ann")
    await chat.say("One.", by="ann")
    began = (await chat.handle.describe()).run_id
    for number in range(4):
        posted = await chat.post(f"Question {number}.")
        await next_event(chat, "message", lambda event, posted=posted: event.message_id == posted.id)
        await chat.say(f"Answer {number}.", by="ann")
    assert ((await first.result()).text, (await posted.result()).text) == ("One.", "Answer 3.")
    assert (await chat.handle.describe()).run_id != began
    await chat.release(by="ann", note="Needs a specialist.", to_inbox=True)
    assert (await chat.status()).takeover.reason == "Needs a specialist."
    await chat.cancel()
    await next_event(chat, "ended")
    for execution in (began, None):
        handle = client.temporal.get_workflow_handle(chat.id, run_id=execution)
        stored = b"".join(event.SerializeToString() for event in (await handle.fetch_history()).events)
        assert [words for words in (b"upset", b"Answer ", b"specialist") if words in stored] == []


async def test_what_cannot_be_done_is_refused_with_its_reason(client, serve):
    await serve(scripted(front, Till(approval=True).tool))
    await request_of(run := await client.start("agent", "pay"))
    with pytest.raises(DecisionRefused, match="Only a chat"):
        await client.chat("agent", id=run.id).take_over(by="ann")
    await (chat := client.chat("agent")).send("Hello.")
    with pytest.raises(DecisionRefused, match="does not have this chat"):
        await chat.say("Hi.", by="ann")
    for text, fault in ((" ", "empty"), ("x" * 20_001, "limit")):
        with pytest.raises(ToolbridgeError, match=fault):
            await chat.say(text, by="ann")
    await chat.handle.signal(names.STAFF, {"action": "say", "by": "ann"})
    await next_event(chat, "notice", lambda event: "needs `text`" in event.text)
    await chat.take_over(by="ann")
    await chat.say("Hi.", by="Ann", id="s-1")
    with pytest.raises(DecisionRefused, match="already used"):
        await chat.say("Bye.", by="ann", id="s-1")
    await chat.close()
    await chat.result()
    with pytest.raises(DecisionRefused, match="closed"):
        await chat.say("Wait!", by="ann")


async def test_the_kit_plays_staff(env, marked_server):
    async with Harness(marked_server.address).chat(scripted(front, handoffs=[Human()])) as chat:
        posted = await chat.post("person")
        assert (await chat.needs_person()).reason == "They are upset."
        await chat.take_over(by="ann")
        await chat.say("Here.", by="ann")
        assert (await posted.result()).staff == "ann"
