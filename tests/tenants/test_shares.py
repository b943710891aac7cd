"""Batch work yields to live work, and no tenant starves another."""

import asyncio

import pytest

from tests.support.agents import Till, scripted
from tests.support.waiting import eventually
from toolbridge import Agent, ToolbridgeError, tool
from toolbridge.records import names
from toolbridge.testing import ScriptedModel, call


async def priorities_in(run):
    events = (await run.handle.fetch_history()).events
    tasks = (event.activity_task_scheduled_event_attributes for event in events)
    own = events[0].workflow_execution_started_event_attributes.priority
    return (own.priority_key, own.fairness_key), [
        task.priority.priority_key for task in tasks if task.activity_type.name in (names.MODEL, "pay")
    ]


async def test_a_batch_run_and_its_sub_agent_come_after_all_live_work(client, serve):
    payer = Agent("payer", ScriptedModel([call("pay", order="A", cents=1), "Paid."]), tools=[Till().tool])
    await serve(scripted([call("payer", task="Pay."), "Done."], payer.as_tool()))
    run = await client.tenant("north").start("agent", "Go.", priority="batch")
    child = client.run((await run.result()).calls[0].child)
    assert await priorities_in(child) == ((5, "north"), [5, 4, 4])
    with pytest.raises(ToolbridgeError, match="priority: Input should be 'live' or 'batch'"):
        await client.start("agent", "Go.", priority="low")


@pytest.mark.slow
@pytest.mark.parametrize(("tenant", "priority"), [("north", "batch"), ("south", "live")])
async def test_a_live_run_is_answered_while_a_flood_fills_the_worker(client, env, serve, tenant, priority):
    env.setenv("TOOLBRIDGE_CONCURRENCY", "20")
    held, release = [], asyncio.Event()

    @tool(effect="read")
    async def hold() -> None:
        """Take a slot."""
        held.append(1)
        await release.wait()

    await serve(scripted([call("hold"), "Done."], hold), Agent("quick", ScriptedModel(["Hello."])))
    try:
        for number in range(1, 19):
            await client.tenant(tenant).start("agent", "Go.", priority=priority)
            await eventually(lambda number=number: len(held) >= number - 5)
        for _ in range(6):
            await client.tenant(tenant).start("agent", "Go.", priority=priority)
        await eventually(lambda: len(held) >= 18)
        async with asyncio.timeout(20):
            assert (await (await client.tenant("north").start("quick", "Hi.")).result()).text == "Hello."
        assert len(held) == 18
    finally:
        release.set()
