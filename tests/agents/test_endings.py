"""How a run ends, and what it cost."""

import json
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.support.agents import Till, echo, scripted, unique
from tests.support.vendor import VENDORS, Call, Reply, Vendor, in_order
from tests.support.waiting import eventually
from toolbridge import Agent
from toolbridge.records.usage import Usage
from toolbridge.testing import call

ECHO = [Call("echo", {"text": "hi"})]
PRICES = {"gpt-6.1-sol": {"input": 2.00, "cached_input": 0.10, "output": 10.00}, "deepseek-flash": None}
TWO_TURNS = (
    Reply(calls=ECHO, usage=Usage(input_tokens=900, output_tokens=60)),
    Reply("Done.", usage=Usage(input_tokens=1100, cached_tokens=800, output_tokens=40)),
)


class Triage(BaseModel):
    priority: int


@pytest.fixture
def prices(env):
    Path("prices.json").write_text(json.dumps(PRICES))


@pytest.mark.parametrize("stop", ["refused", "truncated"])
@pytest.mark.parametrize("name", VENDORS[:4])
async def test_no_call_of_a_refused_or_truncated_turn_runs(launch, name, stop):
    till = Till()
    with Vendor(in_order(Reply("I", [Call("pay", {"order": "A", "cents": 1})], stop=stop))) as vendor:
        result = await (await launch(Agent("agent", vendor.model(name), tools=[till.tool]))).result()
    assert (result.stopped, result.calls, till.runs) == (stop, [], [])


@pytest.mark.history
async def test_an_answer_may_be_repaired_twice(launch):
    script = [call("echo", text="hi"), "High.", '{"priority": "top"}', '```json\n{"priority": 1}\n```']
    result = await (await launch(scripted(script, echo, output=Triage))).result()
    assert (result.stopped, result.output, result.steps, result.errors) == ("done", {"priority": 1}, 4, 0)


async def test_a_third_bad_answer_ends_the_run(launch):
    with Vendor(in_order(Reply('{"priority": "top"}'))) as vendor:
        result = await (await launch(Agent("agent", vendor.model("chat"), output=Triage))).result()
    assert (result.stopped, result.output, result.steps) == ("invalid_output", None, 3)
    assert "priority: Input should be a valid integer" in vendor.requests[1].messages[-1].text


@pytest.mark.parametrize("name", [pytest.param("chat", marks=pytest.mark.history), *VENDORS[:4]])
async def test_wrap_up_adds_one_turn_in_which_no_tool_runs(launch, name):
    with Vendor(in_order(Reply("So far so good.", ECHO))) as vendor:
        agent = Agent("agent", vendor.model(name), tools=[echo], max_steps=2, wrap_up=True)
        result = await (await launch(agent)).result()
    assert (result.stopped, result.text, result.steps, len(result.calls)) == (
        "max_steps",
        "So far so good.",
        3,
        2,
    )
    assert [request.tool_choice for request in vendor.requests] == ["auto", "auto", "none"]


@pytest.mark.parametrize(("choice", "later"), [("required", "auto"), ("echo", "auto"), ("none", "none")])
async def test_forcing_applies_to_the_first_turn_only(launch, choice, later):
    with Vendor(in_order(Reply(calls=ECHO), Reply("Done."))) as vendor:
        agent = Agent("agent", vendor.model("openai"), tools=[echo], tool_choice=choice)
        (made,) = (await (await launch(agent)).result()).calls
    assert [request.tool_choice for request in vendor.requests] == [choice, later]
    assert made.outcome == ("invalid" if choice == "none" else "ok")


async def test_a_turn_is_priced_when_it_is_made_and_never_again(prices, launch, client):
    with Vendor(in_order(*TWO_TURNS)) as vendor:
        run = await launch(Agent("agent", vendor.model("openai"), tools=[echo]))
        result = await run.result()
    assert result.cost == Decimal("0.00508")
    assert result.usage == Usage(input_tokens=2000, cached_tokens=800, output_tokens=100)
    Path("prices.json").write_text('{"gpt-6.1-sol": {"input": 99, "output": 99}}')
    assert (await client.run(run.id).status()).spend.cost == Decimal("0.00508")  # read by replay


@pytest.mark.history
async def test_max_cost_is_checked_before_each_turn(prices, launch):
    with Vendor(in_order(TWO_TURNS[0])) as vendor:
        result = await (
            await launch(Agent("agent", vendor.model("openai"), tools=[echo], max_cost=0.004))
        ).result()
    assert (result.stopped, result.steps, result.cost) == ("max_cost", 2, Decimal("0.0048"))


async def test_a_turn_with_no_usage_cannot_slip_under_max_cost(prices, launch):
    with Vendor(in_order(Reply(calls=ECHO, usage=None))) as vendor:
        result = await (
            await launch(Agent("agent", vendor.model("openai"), tools=[echo], max_cost=5))
        ).result()
    assert (result.stopped, result.steps, result.cost) == ("max_cost", 1, None)


async def test_costs_total_across_runs_and_an_unpriced_turn_is_never_zero(prices, client, serve):
    priced, unpriced = unique("a"), unique("b")
    with Vendor(lambda request: TWO_TURNS[request.turns]) as vendor:
        await serve(
            Agent(priced, vendor.model("openai"), tools=[echo]),
            Agent(unpriced, vendor.model("deepseek"), tools=[echo]),
        )
        results = [await (await client.start(name, "Go.")).result() for name in (priced, priced, unpriced)]
    assert results[-1].cost is None

    async def totals():
        rows = [row for row in await client.costs() if row.agent in (priced, unpriced)]
        return sum(row.spend.turns for row in rows) == 6 and rows

    assert [(row.model, row.spend.cost, row.spend.unpriced_turns) for row in await eventually(totals)] == [
        ("openai:gpt-6.1-sol", Decimal("0.01016"), 0),
        ("deepseek:deepseek-flash", None, 2),
    ]
