import asyncio
import inspect
import re
from datetime import timedelta

import pytest

from tests.support.agents import Till, echo, scripted, unique
from tests.support.vendor import Failure, Reply, Vendor, in_order
from tests.support.waiting import request_of, story
from toolbridge import Agent, Blocked, Guard, RunFailed, ToolbridgeError
from toolbridge.records.messages import UserMessage
from toolbridge.testing import call


def parrot(messages):
    """Pays when told to, and else lists all that the user has said."""
    if messages[-1].text == "pay":
        return call("pay", order="A", cents=1)
    return ",".join(m.text for m in messages if isinstance(m, UserMessage))


@pytest.mark.slow
@pytest.mark.history
async def test_messages_sent_while_the_agent_is_busy_are_answered_in_order(client, serve):
    await serve(scripted(parrot, Till(approval=True).tool))
    chat = client.chat("agent")
    posted = [await chat.submit(text) for text in ("pay", "b", "c")]
    replies = asyncio.gather(*(chat.send(say.text, id=say.id) for say in posted))
    await chat.approve((await request_of(chat)).id, by="reviewer-1")
    assert [(r.text, r.steps, len(r.calls)) for r in await replies] == [
        ("pay", 2, 1),
        ("pay,b", 1, 0),
        ("pay,b,c", 1, 0),
    ]
    await chat.close()
    await chat.result()


async def test_a_resent_message_is_answered_once_even_after_the_chat_closes(client, serve):
    till = Till()
    await serve(scripted(parrot, till.tool))
    chat = client.chat("agent")
    first, again = await asyncio.gather(chat.send("pay", id="m-1"), chat.send("pay", id="m-1"))
    assert (await chat.send("b")).text == "pay,b"
    with pytest.raises(ToolbridgeError, match="already used, for another message"):
        await chat.send("other", id="m-1")
    await chat.close()
    await chat.result()
    assert first == again == await chat.send("pay", id="m-1")
    assert len(till.runs) == 1
    with pytest.raises(ToolbridgeError, match="is closed"):
        await chat.send("c")


@pytest.mark.history
async def test_an_idle_chat_closes(client, serve):
    await serve(scripted(parrot))
    chat = client.chat("agent", idle_timeout=timedelta(seconds=0.5))
    await chat.send("a")
    assert (await chat.result()).text == "a"
    assert (await chat.status()).state == "completed"


async def test_closing_answers_what_was_sent_before_and_nothing_after(client, serve):
    chat = client.chat("agent")
    await chat.submit("a")
    await chat.close()
    with pytest.raises(ToolbridgeError, match="The chat is closed"):
        await chat.submit("b")
    await chat.handle.signal("say", {"id": "by-hand", "text": "b"})
    await serve(scripted(parrot))
    assert (await chat.result()).text == "a"
    assert [e.text for e in await story(chat) if e.kind == "notice"] == [
        "A message was refused. The chat is closed."
    ]


async def test_max_steps_counts_for_each_message_and_call_ids_over_the_run(client, serve):
    await serve(scripted(lambda messages: call("echo", text="x"), echo, max_steps=2))
    chat = client.chat("agent")
    replies = [await chat.send(text) for text in "ab"]
    assert [(r.stopped, [c.step for c in r.calls]) for r in replies] == [
        ("max_steps", [1, 2]),
        ("max_steps", [3, 4]),
    ]


async def test_an_id_cannot_be_taken_over_by_another_customer(client, serve):
    await serve(scripted(parrot, Till(approval=True).tool))
    id = unique()
    await client.chat("agent", id=id, context={"customer": "c-1"}).send("a")
    with pytest.raises(ToolbridgeError, match="another agent or context"):
        await client.chat("agent", id=id, context={"customer": "c-2"}).send("b")
    assert (await client.chat("agent", id=id, context={"customer": "c-1"}).send("c")).text == "a,c"
    run = await client.start("agent", "pay")
    with pytest.raises(ToolbridgeError, match="not a chat"):
        await client.chat("agent", id=run.id).send("b")


async def test_a_chat_that_fails_or_is_cancelled_says_so_to_the_sender(client, serve):
    await serve(scripted(["One."]))
    failing, cancelled = client.chat("agent"), client.chat("agent")
    await asyncio.gather(failing.send("a"), cancelled.send("a"))
    with pytest.raises(RunFailed, match="no line for step 2"):
        await failing.send("b")
    await cancelled.cancel()
    with pytest.raises(RunFailed, match="cancelled"):
        await cancelled.send("b")
    with pytest.raises(RunFailed, match="cancelled"):  # and the same once it has ended
        await cancelled.post("b")


async def test_a_posted_message_has_a_story_of_its_own(client, serve):
    await serve(scripted(parrot, Till(approval=True).tool))
    chat = client.chat("agent")
    first, second = await chat.post("pay"), await chat.post("b")

    async def told(message):
        return [(event.kind, event.message_id) async for event in message.events() if event.seq is not None]

    live = asyncio.gather(told(first), told(second))
    await chat.approve((await request_of(chat)).id, by="reviewer-1")
    of_first, of_second = await live
    assert of_second == [(kind, second.id) for kind in ("message", "turn", "answer")]
    assert (of_first[0], of_first[-1]) == (("message", first.id), ("answer", first.id))
    assert await told(first) == of_first


@pytest.mark.history
async def test_a_message_that_no_model_answers_fails_alone(client, serve):
    with Vendor(in_order(Failure(400, "No."), Reply("Hello."))) as vendor:
        await serve(Agent("agent", vendor.model("chat")))
        chat = client.chat("agent")
        with pytest.raises(RunFailed, match="No model answered"):
            await chat.send("a")
        assert (await chat.send("b")).text == "Hello."
    await chat.close()
    await chat.result()


@pytest.mark.history
@pytest.mark.parametrize("name", ["openai", "anthropic", "google", "chat"])
async def test_a_chat_carries_on_from_the_history_of_a_closed_one(client, serve, name):
    def screen(text, ctx):
        if text == "rude":
            raise Blocked("No.")
        return text

    thread = [{"role": "assistant", "content": "Hello."}, {"role": "user", "content": "It broke."}]
    with Vendor(lambda _: Reply("I see.")) as vendor:
        await serve(Agent("agent", vendor.model(name), guard=Guard(message=screen)))
        old = client.chat("agent", history=[*thread, {"role": "assistant", "content": " "}])
        for text in ("Well?", "rude"):
            await old.send(text)
        await old.close()
        await old.result()
        history = await old.history()
        assert history == [
            *thread,
            {"role": "user", "content": "Well?"},
            {"role": "assistant", "content": "I see."},
        ]
        new = client.chat("agent", history=history)
        await new.send("Again.")
    read = " ".join(message.text for message in vendor.requests[-1].messages)
    assert re.search(r"Hello.*It broke.*Well.*I see.*Again", read, re.DOTALL)
    await new.close()
    await new.result()


@pytest.mark.parametrize(
    ("said", "fault"),
    [
        ({"role": "tool", "content": "paid"}, "history.0.role"),
        ({"role": "assistant", "content": "", "tool_calls": []}, "history.0.tool_calls"),
        ({"role": "user", "content": "x" * 500_001}, "limit on history size"),
    ],
    ids=["result", "call", "long"],
)
async def test_history_holds_only_text_and_only_so_much(client, said, fault):
    with pytest.raises(ToolbridgeError, match=fault):
        client.chat("agent", history=[said])


@pytest.mark.parametrize("context", [{"customer": "c-2", "_key": 1}, {"customer": "c-1", "_key": 2}, {}])
async def test_no_method_reads_or_changes_a_chat_with_another_context(client, serve, context):
    till, own = Till(approval=True), {"customer": "c-1", "_key": 1}
    await serve(scripted([call("pay", order="A", cents=1), "Paid."], till.tool))
    mine = client.chat("agent", context=own, history=[{"role": "user", "content": "Mine."}])
    await mine.post("Pay.", id="m-1")
    request, length = await request_of(mine), (await mine.handle.describe()).history_length
    arguments = {
        "text": "Pay.", "id": "m-1", "request_id": request.id, "by": "lead-1", "happened": True,
        "call_id": request.call_id, "result": "Done.", "decision_id": "d-1", "args": request.args,
        "reason": "A mistake.",
    }  # fmt: skip
    theirs = client.chat("agent", id=mine.id, context=context)
    methods = [method for name, method in inspect.getmembers(theirs, inspect.ismethod) if name[0] != "_"]
    assert len(methods) >= 16
    for method in methods:
        taken = inspect.signature(method).parameters
        called = method(**{name: value for name, value in arguments.items() if name in taken})
        with pytest.raises(ToolbridgeError, match="another agent or context"):
            await (called if inspect.isawaitable(called) else anext(called))
    assert ((await mine.handle.describe()).history_length, till.paid) == (length, [])
    for again in ({"context": own, "max_cost": 5}, {}):
        assert (await client.chat("agent", id=mine.id, **again).history())[0]["content"] == "Mine."
