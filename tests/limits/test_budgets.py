"""`Budget`: what model turns may cost, across runs."""

import asyncio
from datetime import timedelta

import pytest

from tests.support.agents import echo
from tests.support.vendor import Call, Reply, Vendor
from tests.support.waiting import next_event
from toolbridge import Agent, Budget, Model, ToolbridgeError
from toolbridge.activities.runtime.quotas import lock_id
from toolbridge.records.quotas import Quota
from toolbridge.records.usage import Usage

DAY, USAGE = timedelta(days=1), Usage(input_tokens=100, output_tokens=1000)


@pytest.mark.slow
@pytest.mark.history
async def test_runs_at_once_and_their_sub_agents_use_a_budget_up_and_pass_it_by_one_turn_at_most(
    client, serve
):
    def respond(request):
        called = Call("child", {"task": "Go."}) if "child" in request.tools else Call("echo", {"text": "a"})
        return Reply(calls=[called], usage=USAGE)

    with Vendor(respond) as vendor:
        model = vendor.model("openai", max_output_tokens=2000)
        child = Agent("child", model, tools=[echo], max_steps=99)
        budget = Budget("day", usd="0.1", window=DAY)
        await serve(Agent("agent", model, tools=[child.as_tool()], budgets=[budget], max_steps=99))
        runs = [await client.start("agent", "Go.") for _ in range(3)]
        results = await asyncio.gather(*(run.result() for run in runs))
        spent, turn = sum(result.cost for result in results), (await next_event(runs[0], "turn")).charge.cost
        assert ({result.stopped for result in results}, spent / turn) == ({"budget"}, len(vendor.requests))
        assert budget.caps.total <= spent < budget.caps.total + turn
        assert (
            await (await client.tenant("north").start("agent", "Go.", max_cost=turn)).result()
        ).cost == turn


@pytest.mark.slow
async def test_a_chat_works_again_once_there_is_room(client, serve):
    with Vendor(lambda request: Reply("Hello.", usage=USAGE)) as vendor:
        budget = Budget(
            "moment", usd="0.000001", window=timedelta(seconds=3), per=lambda ctx: ctx.context["who"]
        )
        await serve(Agent("agent", vendor.model("openai"), budgets=[budget]))
        chat = client.chat("agent", context={"who": "c-1"})
        first, second = await chat.post("One."), await chat.post("Two.")
        assert [(await posted.result()).stopped for posted in (first, second)] == ["done", "budget"]
        lock = lock_id(client.settings, Quota(kind="budget", name="moment", per="c-1"))
        await client.temporal.get_workflow_handle(lock).result()
        assert (await chat.send("Three.")).text == "Hello."


async def test_a_model_with_no_price_cannot_be_under_a_budget(serve):
    child = Agent("child", Model("chat:unknown", base_url="http://127.0.0.1:9", api_key="dummy"))
    parent = Agent(
        "agent",
        Model("openai", api_key="dummy"),
        tools=[child.as_tool()],
        budgets=[Budget("day", usd=1, window=DAY)],
    )
    with pytest.raises(ToolbridgeError, match=r"'child'.*a budget needs a price"):
        await serve(parent)
