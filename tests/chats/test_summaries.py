"""A long chat remembers what compaction drops."""

import re
from decimal import Decimal

import pytest

from tests.support.agents import Till, scripted
from tests.support.histories import executions, replayed
from tests.support.vendor import VENDORS, Call, Failure, Overflow, Reply, Vendor, is_summary
from tests.support.waiting import eventually, story
from toolbridge import Agent, Guard

FACT = "I am allergic to peanuts."
FILLER = "Tell me more about the weather. " * 10


def text_of(request):
    return "\n".join(said.text for said in request.messages)


def remembering(request):
    """Its summaries keep the fact only if they were given it."""
    if is_summary(request):
        return Reply("The user said: " + " ".join(re.findall(re.escape(FACT), text_of(request))[:1]))
    return Reply("Noted.")


def thread(count):
    said = [FACT, *[FILLER] * (count - 1)]
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said)]


@pytest.mark.slow
@pytest.mark.parametrize("name", VENDORS[:4])
async def test_a_summary_keeps_the_facts_and_is_priced_and_effects_keep_their_lines(client, serve, name):
    def respond(request):
        paying = request.messages[-1].text == FACT
        return Reply(calls=[Call("pay", {"order": "A", "cents": 5})]) if paying else remembering(request)

    with Vendor(respond) as vendor:
        await serve(Agent("agent", vendor.model(name), tools=[Till().tool], context_budget=4_000))
        chat = client.chat("agent")
        replies = [await chat.send(FACT), *[await chat.send(FILLER * 2) for _ in range(9)]]
    summaries, last = list(filter(is_summary, vendor.requests)), text_of(vendor.requests[-1])
    assert (len(summaries) in (2, 3), [r.tools for r in summaries if r.tools], vendor.rejections) == (
        True,
        [],
        [],
    )
    assert (last.count(FACT), last.count("gave: paid 5")) == (1, 1)
    compacted = [reply for reply in replies if reply.compacted]
    assert [(r.steps, r.spend.turns, r.cost, r.warnings) for r in compacted] == [
        (1, 2, 2 * replies[1].cost, None)
    ] * len(summaries)
    assert replies[1].cost > Decimal(0)
    assert all(event.charge for event in await story(chat) if event.kind == "compacted")


@pytest.mark.parametrize("overflow", [Overflow(), Failure(400, "Wordy things will not do.")])
async def test_a_thread_far_over_the_window_is_summarised_in_pieces_in_any_words(client, serve, overflow):
    with Vendor(lambda request: overflow if len(request.raw) > 6_000 else remembering(request)) as vendor:
        await serve(Agent("agent", vendor.model("chat"), guard=Guard(message=lambda text, ctx: text)))
        reply = await client.chat("agent", history=thread(40)).send("What may I eat?")
    assert (reply.text, reply.compacted, reply.warnings) == ("Noted.", True, None)
    assert FACT in text_of(vendor.requests[-1])


@pytest.mark.slow
@pytest.mark.parametrize("failure", [Reply(""), Reply("Half", stop="truncated"), Failure(503), Failure(400)])
async def test_if_the_summary_fails_what_fits_stays_and_a_loss_is_marked(client, serve, failure):
    window = [20_000]

    def respond(request):
        if is_summary(request):
            return failure if len(window) == 1 else Reply("")
        return Overflow() if len(request.raw) > window[-1] else Reply("Noted.")

    with Vendor(respond) as vendor:
        await serve(Agent("agent", vendor.model("chat"), context_budget=6_000))
        chat = client.chat("agent", history=thread(20))
        assert not (await chat.send("One.")).compacted
        asked = len(vendor.requests)
        await chat.send("Two.")
        assert (len(vendor.requests) - asked, FACT in text_of(vendor.requests[-1])) == (1, True)
        window.append(len(vendor.requests[-1].raw))
        reply = await chat.send("Three.")
    assert (reply.text, "no summary" in reply.warnings[0]) == ("Noted.", True)
    assert "removed with no summary" in text_of(vendor.requests[-1])
    assert text_of(vendor.requests[-1]).count(FILLER) >= 14


async def test_a_summary_counts_against_max_cost_and_an_interrupt_during_one_loses_nothing(client, serve):
    def respond(request):
        return Reply(fault="stall") if len(vendor.requests) == 1 else remembering(request)

    with Vendor(respond) as vendor:
        await serve(Agent("agent", vendor.model("openai"), context_budget=4_000, max_cost="0.0001"))
        chat = client.chat("agent", history=thread(20))
        first = await chat.post("One.")
        await eventually(lambda: vendor.requests)
        reply = await chat.send("Two.", interrupt=True)
    assert ((await first.result()).stopped, reply.stopped, reply.compacted) == (
        "interrupted",
        "max_cost",
        True,
    )
    assert [(is_summary(r), FACT in text_of(r)) for r in vendor.requests] == [(True, True)] * 2


async def test_a_script_loses_no_line_to_a_summary_and_replay_needs_no_model(client, serve):
    await serve(scripted(["One.", "Two.", "Three."], context_budget=2_000))
    chat = client.chat("agent", history=thread(10))
    replies = [await chat.send(FILLER * 3) for _ in range(3)]
    assert [(r.text, r.compacted) for r in replies] == [(text, True) for text in ("One.", "Two.", "Three.")]
    await chat.close()
    await chat.result()
    (history,) = await executions(chat)
    saved = history.to_json().replace("{", f'{{"workflowId": "{chat.id}",', 1)
    assert FACT in (await replayed(saved))["state"]["summary"]


@pytest.mark.slow
@pytest.mark.timeout(1200)
async def test_the_first_fact_outlasts_1000_messages_with_a_linear_history(client, serve):
    with Vendor(remembering) as vendor:
        await serve(Agent("agent", vendor.model("chat"), context_budget=40_000))
        chat = client.chat("agent")
        await chat.send(FACT)
        for _ in range(20):
            posted = [await chat.post(FILLER) for _ in range(50)]
            await posted[-1].result()
    assert FACT in text_of(vendor.requests[-1])
    assert len(list(filter(is_summary, vendor.requests))) <= 1000 * 420 // 20_000
    sizes = [sum(event.ByteSize() for event in history.events) for history in await executions(chat)]
    assert sum(sizes) < 1000 * 7_000
