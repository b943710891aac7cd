"""Batch work yields to live work, and no tenant starves another."""

import asyncio
from datetime import timedelta
from unittest.mock import Mock

import pytest

from tests.support.agents import Till, scripted
from tests.support.waiting import eventually
from toolbridge import Agent, Limit, ToolbridgeError, tool
from toolbridge.records import names
from toolbridge.testing import ScriptedModel, call
from toolbridge.worker import slots
from toolbridge.worker.slots import Admission, WorkflowSlots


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


@pytest.mark.parametrize("is_batch", [True, False])
async def test_a_full_worker_takes_new_runs_two_at_a_time_and_batch_runs_more_slowly(monkeypatch, is_batch):
    monkeypatch.setattr(WorkflowSlots, "crowded", True)
    monkeypatch.setattr(slots, "_BETWEEN_BATCH_RUNS", 60)
    monkeypatch.setattr(slots, "_SLOWED_FOR", 60)
    tasks = WorkflowSlots()
    turns = Admission(most=None, load=tasks)
    turns.running, turns.newest_is_batch = 40, is_batch
    assert [bool(turns.try_reserve_slot(None)) for _ in range(40)].count(True) == 32
    polls = [asyncio.create_task(tasks.reserve_slot(Mock(is_sticky=held))) for held in [False] * 3 + [True]]
    await polls[-1]
    assert [not poll.cancel() for poll in polls] == [True, not is_batch, False, True]


async def test_a_lock_does_not_wait_behind_new_runs(client, launch):
    till = Till(key=lambda args, ctx: args.order, limits=[Limit("day", count=1, window=timedelta(days=1))])
    await (await launch(scripted([call("pay", order="A", cents=1), "Done."], till.tool))).result()
    query = f"TaskQueue = '{client.settings.task_queue}' AND ExecutionStatus = 'Running'"

    async def locks():
        found = [lock.id async for lock in client.temporal.list_workflows(query) if "toolbridge-" in lock.id]
        return len(found) == 2 and found

    for id in await eventually(locks):
        assert (await priorities_in(client.run(id)))[0] == (1, "")
