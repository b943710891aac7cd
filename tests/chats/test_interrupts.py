"""A customer says "stop"."""

import asyncio
import threading

import pytest

from tests.cli.invoking import cli
from tests.support.agents import Till, scripted
from tests.support.vendor import VENDORS, Failure, Reply, Vendor, in_order
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import Agent, DecisionRefused
from toolbridge.testing import call


def clerk(messages):
    """Pays when told to, and else repeats all that it has read."""
    if messages[-1].text == "pay":
        return call("pay", order="A", cents=1)
    return "|".join(m.text for m in messages if m.role != "assistant")


@pytest.fixture
async def paying(client, serve):
    async def begin(till):
        await serve(scripted(clerk, till.tool))
        chat = client.chat("agent")
        return chat, await chat.post("pay")

    return begin


@pytest.mark.history
async def test_an_interrupt_withdraws_the_request_and_stops_queued_messages_too(paying):
    chat, first = await paying(till := Till(approval=True))
    request, queued = await request_of(chat), await chat.post("pay")
    reply = await chat.send("Stop.", interrupt=True)
    assert reply.text == "pay|Not run: the user interrupted with a new message.|pay|Stop."
    earlier = [await first.result(), await queued.result()]
    assert [(r.stopped, [c.outcome for c in r.calls]) for r in earlier] == [
        ("interrupted", ["stopped"]),
        ("interrupted", []),
    ]
    with pytest.raises(DecisionRefused, match=r"Too late.*interrupted"):
        await chat.approve(request.id, by="reviewer-1")
    assert ((await chat.status()).requests, till.runs) == ([], [])
    await chat.close()
    await chat.result()


async def test_an_effect_in_flight_is_waited_for_and_reported(paying):
    release = asyncio.Event()

    async def slowly():
        await release.wait()
        return "paid late"

    chat, first = await paying(till := Till(slowly))
    await eventually(lambda: till.runs)
    stop = await chat.post("Stop.", interrupt=True)
    await eventually(lambda: interrupting(chat))
    release.set()
    (made,) = (await first.result()).calls
    assert (made.outcome, (await stop.result()).text) == ("ok", f"pay|{made.result}|Stop.")


async def interrupting(chat):
    return [say for say in (await chat.status()).backlog.messages if say.interrupt]


async def test_a_call_in_doubt_stays_open_and_is_not_run_again(paying):
    chat, first = await paying(till := Till(ConnectionResetError()))
    doubt, stop = await request_of(chat, "in_doubt"), await chat.post("Stop.", interrupt=True)
    await chat.resolve(doubt.id, by="reviewer-1", happened=False)
    assert ((await first.result()).stopped, (await stop.result()).stopped) == ("interrupted", "done")
    assert len(till.runs) == 1


@pytest.mark.slow
async def test_an_approval_that_races_with_it_is_never_paid_unreported(client, serve):
    till = Till(approval=True)
    await serve(scripted(clerk, till.tool))

    async def race(head_start):
        chat = client.chat("agent")
        first, request = await chat.post("pay"), await request_of(chat)
        approving = asyncio.create_task(chat.approve(request.id, by="reviewer-1"))
        await asyncio.wait([approving], timeout=head_start)
        reply = await chat.send("Stop.", interrupt=True)
        (verdict,) = await asyncio.gather(approving, return_exceptions=True)
        (made,) = (await first.result()).calls
        assert made.result in reply.text
        assert not (isinstance(verdict, DecisionRefused) and made.outcome == "ok")
        return made.outcome

    outcomes = await asyncio.gather(*map(race, [0, 0.01, 0.05, 0.2, 1, None]))
    assert (outcomes.count("ok"), set(outcomes) - {"ok", "stopped"}) == (len(till.paid), set())


@pytest.mark.slow
@pytest.mark.parametrize("name", [*VENDORS[:4], pytest.param("chat", marks=pytest.mark.history)])
async def test_an_interrupt_abandons_the_models_turn_and_keeps_what_was_seen(client, serve, name):
    release, seen = threading.Event(), "A: refund. B: repair. C"

    def endless():
        yield seen
        release.wait(60)

    with Vendor(in_order(Reply(endless()), Reply("Stopped."))) as vendor:
        await serve(Agent("agent", vendor.model(name)))
        chat = client.chat("agent")
        first = await chat.post("Go.")
        assert (await next_event(chat, "text")).message_id == first.id
        assert (await chat.send("B.", interrupt=True)).text == "Stopped."
        release.set()
    abandoned, (_, kept, choice) = await first.result(), vendor.requests[-1].messages
    assert (abandoned.stopped, abandoned.text, abandoned.spend.lost_attempts) == ("interrupted", seen, 1)
    assert (kept.role, kept.text, "cut off" in choice.text) == ("assistant", seen, True)
    assert [said["content"] for said in await chat.history()] == ["Go.", seen, "B.", "Stopped."]
    assert [event.cut_off for event in await story(chat) if event.kind == "turn"] == [True, None]
    await chat.close()
    await chat.result()


async def test_an_interrupt_ends_the_wait_to_ask_the_model_again(client, serve):
    with Vendor(in_order(Failure(429, retry_after=50))) as vendor:
        await serve(Agent("agent", vendor.model("chat")))
        chat = client.chat("agent")
        first = await chat.post("Go.")
        await next_event(chat, "retry")
        await chat.post("Stop.", interrupt=True)
        assert (await first.result()).stopped == "interrupted"
        events = (await chat.handle.fetch_history()).events
        assert not any(event.HasField("timer_fired_event_attributes") for event in events)
        await chat.cancel()


async def test_an_interrupt_with_nothing_to_stop_or_sent_again_stops_nothing(paying):
    chat, _ = await paying(Till(approval=True))
    withdrawn = await request_of(chat)
    await chat.send("Stop.", id="stop", interrupt=True)
    second = await chat.post("pay", interrupt=True)
    request = await request_of(chat, but=[withdrawn])
    await chat.send("Stop.", id="stop", interrupt=True)
    await chat.approve(request.id, by="reviewer-1")
    assert (await second.result()).calls[0].outcome == "ok"


async def test_the_command_line_interrupts_a_chat_that_it_joins(paying):
    chat, _ = await paying(Till(approval=True))
    await request_of(chat)
    said = await cli("chat", "agent", "--id", chat.id, "--interrupt", input="Stop.\n")
    assert "Interrupted by a newer message." in said.stdout
    assert [e.result.stopped for e in await story(chat) if e.result] == ["interrupted", "done"]
