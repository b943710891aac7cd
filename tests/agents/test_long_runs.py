"""History that grows linearly, continue-as-new and compaction."""

import base64
import pydoc_data.topics
import random
from decimal import Decimal
from itertools import filterfalse

import pytest

from tests.support.agents import Till, by_order, echo, scripted
from tests.support.histories import executions
from tests.support.vendor import VENDORS, Call, Overflow, Reply, Vendor, is_summary
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import Agent, Approval, DecisionRefused, RunFailed, tool
from toolbridge.testing import call
from toolbridge.worker import serve as serving
from toolbridge.workflows.run.state import State

WORDS = " ".join(pydoc_data.topics.topics.values()).split()
PAY = {"order": "A", "cents": 500}


def prose(seed, chars):
    """English words in random order, which compress no better than real text."""
    return " ".join(random.Random(seed).choices(WORDS, k=chars // 3))[:chars]


def pages(chars):
    @tool(effect="read", max_result_chars=chars)
    def read(page: int):
        """Read a page."""
        return prose(page, chars)

    return read


def reader(turns):
    """Counts for itself, since compaction takes turns out of the request."""
    steps = iter(range(turns))

    def respond(request):
        if is_summary(request):
            return Reply("I read some pages.")
        return (
            Reply("Done.") if (n := next(steps, None)) is None else Reply(calls=[Call("read", {"page": n})])
        )

    return respond


@pytest.mark.slow
async def test_a_turn_adds_the_same_12_kb_at_most_however_long_the_run(launch):
    with Vendor(reader(60)) as vendor:
        run = await launch(Agent("agent", vendor.model("openai"), tools=[pages(4000)], max_steps=99))
        result = await run.result()
    sizes = [0]
    for event in (await run.handle.fetch_history()).events:
        if event.activity_task_scheduled_event_attributes.activity_type.name == "toolbridge.model":
            sizes.append(0)
        sizes[-1] += event.ByteSize()
    assert max(sizes) < 12_000
    assert abs(sizes[60] - sizes[10]) < 500
    assert [made.result for made in result.calls] == [prose(page, 4000) for page in range(60)]


@pytest.mark.slow
@pytest.mark.hasty
@pytest.mark.history
async def test_continue_as_new_loses_nothing(client, serve):
    till = Till(approval=True, key=by_order)
    turns = [Call("pay", PAY), *[Call("echo", {"text": str(n)}) for n in range(8)], Call("pay", PAY)]

    def respond(request):
        return (
            Reply(calls=[turns[request.turns]])
            if request.turns < len(turns)
            else Reply(request.messages[-1].text)
        )

    with Vendor(respond) as vendor:
        await serve(Agent("agent", vendor.model("openai"), tools=[till.tool, echo]))
        chat = client.chat("agent")
        await chat.submit("First.", "m1")
        await chat.submit("Second.", "m2")
        request = await request_of(chat)
        verdict = await chat.approve(request.id, by="reviewer-1")
        second, first = await chat.send("Second.", id="m2"), await chat.send("First.", id="m1")
        with pytest.raises(DecisionRefused, match="reviewer-1 approved it"):
            await chat.deny(request.id, by="reviewer-2")
        assert await chat.handle.query("verdict", verdict.decision.id)
        await chat.close()
        await chat.result()

    assert len(await executions(chat)) >= 3
    assert (second.text, first.steps, first.usage.input_tokens, till.paid) == (
        "Second.",
        11,
        1100,
        [("A", 500)],
    )
    assert (first.calls[0].approved_by, first.calls[-1].shared_from) == (["reviewer-1"], first.calls[0].id)
    assert [made.step for made in first.calls] == list(range(1, 11))
    assert [said.signed for said in vendor.requests[-1].messages if said.role == "assistant"] == [True] * 11
    status, events = await chat.status(), await story(chat)
    assert (status.steps, status.spend.cost) == (12, Decimal("0.0036"))
    assert [event.seq for event in events] == list(range(len(events)))


@pytest.mark.hasty
@pytest.mark.history
async def test_a_request_and_its_votes_cross_continue_as_new(launch, client):
    till = Till(approval=Approval(quorum=2))
    run = await launch(scripted([call("pay", **PAY), "Done."], till.tool))
    request = await request_of(run)
    await run.approve(request.id, by="reviewer-1")
    while len(await executions(run)) < 2:
        await run.handle.signal("noise")

    async def listed():
        return [(r.id, r.votes, r.expires_at) for r in await client.pending()] == [
            (request.id, ["reviewer-1"], request.expires_at)
        ]

    await eventually(listed)
    await run.approve(request.id, by="reviewer-2")
    assert ((await run.result()).calls[0].approved_by, len(till.runs)) == (["reviewer-1", "reviewer-2"], 1)


@pytest.mark.parametrize("name", VENDORS)
async def test_a_worker_that_has_never_seen_the_run_sends_the_same_bytes(client, name):
    def respond(request):
        calls = [
            [Call("read", '{ "page" : 1 }'), Call("read", {"page": 2})],
            [Call("pay", {"order": "é", "cents": 1})],
        ]
        return Reply("Naïve ✓", calls[request.turns] if request.turns < 2 else [])

    async def approved(run):
        await run.approve((await request_of(run)).id, by="reviewer-1")
        await run.result()
        return vendor.requests[-1].raw

    with Vendor(respond) as vendor:
        agent = Agent("agent", vendor.model(name), tools=[pages(4000), Till(approval=True).tool])
        async with serving(client, [agent]):
            warm = await approved(await client.start("agent", "Go."))
            vendor._call_numbers = iter(range(1, 9))
            moved = await client.start("agent", "Go.")
            await request_of(moved)
        async with serving(client, [agent]):
            assert await approved(moved) == warm


@pytest.mark.slow
@pytest.mark.parametrize("name", [*VENDORS[:4], pytest.param("chat", marks=pytest.mark.history)])
async def test_compaction_keeps_effects_in_view_and_is_rare(launch, name):
    till, reading = Till(approval=True), reader(20)

    def respond(request):
        first = len(vendor.requests) == 1
        return Reply(calls=[Call("pay", PAY), Call("pay", PAY | {"cents": 9})]) if first else reading(request)

    with Vendor(respond) as vendor:
        agent = Agent(
            "agent", vendor.model(name), tools=[pages(1000), till.tool], max_steps=30, context_budget=9000
        )
        run = await launch(agent, "The request.")
        paid = (await next_event(run, "request", lambda event: event.request.args == PAY)).request
        await run.deny((await request_of(run, but=[paid])).id, by="reviewer-1", reason="Once is enough.")
        await run.approve(paid.id, by="reviewer-1")
        result = await run.result()
    assert (result.stopped, result.compacted, vendor.rejections, len(result.calls)) == ("done", True, [], 22)
    assert 2 <= sum(event.kind == "compacted" for event in await story(run)) <= 8
    for request in filterfalse(is_summary, vendor.requests[1:]):
        view = "\n".join(said.text for said in request.messages)
        assert all(fact in view for fact in ("The request.", "paid 500", "Once is enough."))
    assert "I read some pages." in vendor.requests[-1].messages[0].text
    assert vendor.requests[-1].messages[-1].text == prose(19, 1000)


@pytest.mark.parametrize("name", [*VENDORS[:4], pytest.param("chat", marks=pytest.mark.history)])
async def test_a_vendors_overflow_error_compacts_the_conversation(launch, name):
    reading = reader(6)
    with Vendor(lambda request: Overflow() if len(request.raw) > 19_000 else reading(request)) as vendor:
        result = await (await launch(Agent("agent", vendor.model(name), tools=[pages(4000)]))).result()
    assert (result.stopped, result.compacted, len(result.calls), vendor.rejections) == ("done", True, 6, [])


async def test_a_prompt_that_cannot_fit_fails_the_run_at_once(launch):
    with Vendor(lambda _: Overflow()) as vendor:
        run = await launch(Agent("agent", vendor.model("openai")), prose(0, 9000))
        with pytest.raises(RunFailed, match="context"):
            await run.result()
    assert len(vendor.requests) == 1


@pytest.mark.slow
@pytest.mark.hasty
async def test_a_conversation_too_large_to_carry_is_summarised_first(launch):
    @tool(effect="read", max_result_chars=200_000)
    def read(page: int):
        """Read a page that does not compress."""
        return base64.b85encode(random.Random(page).randbytes(150_000)).decode()

    def respond(request):
        if len(vendor.requests) <= 2:
            return Reply(calls=[Call("read", {"page": 8 * request.turns + n}) for n in range(8)])
        return Reply(
            "Done.", [Call("echo", {"text": "."})] if len(vendor.requests) < 12 and request.tools else []
        )

    with Vendor(respond) as vendor:
        run = await launch(Agent("agent", vendor.model("chat"), tools=[read, echo], context_budget=4_000_000))
        result = await run.result()
    assert (result.stopped, result.warnings, sum(map(is_summary, vendor.requests))) == ("done", None, 1)
    assert len(await executions(run)) > 2


@pytest.mark.slow
@pytest.mark.hasty
async def test_a_live_context_of_3_mb_crosses_continue_as_new(launch):
    def respond(request):
        if request.turns == 0:
            return Reply(calls=[Call("read", {"page": page}) for page in range(8)])
        if request.turns == 1:
            return Reply(calls=[Call("read", {"page": page}) for page in range(8, 16)])
        return Reply("Done.", [Call("echo", {"text": "."})] if request.turns < 10 else [])

    with Vendor(respond) as vendor:
        agent = Agent("agent", vendor.model("chat"), tools=[pages(200_000), echo], context_budget=4_000_000)
        run = await launch(agent)
        result = await run.result()
    assert (result.stopped, result.compacted) == ("done", False)
    whole = [prose(page, 200_000) for page in range(16)]
    assert [said.text for said in vendor.requests[-1].messages if said.name == "read"] == whole
    assert [made.result for made in result.calls[:16]] == whole
    carried = (
        (await executions(run))[-1].events[0].workflow_execution_started_event_attributes.input.payloads[0]
    )
    assert len(State.unpack(carried.data).to_json()) > 3_000_000
