"""Overload only queues, and an approved call has room of its own."""

import asyncio
import os
import time

import pytest
import temporalio.client
from temporalio import activity
from temporalio.worker import Worker

from tests.support.agents import Till, scripted
from tests.support.vendor import Reply, Vendor
from tests.support.waiting import eventually, next_event, request_of
from toolbridge import Agent, connect, tool
from toolbridge.activities.model.clients import Throttle
from toolbridge.plugin import AgentsPlugin
from toolbridge.records import names
from toolbridge.testing import ScriptedModel, call
from toolbridge.worker import serve as serving
from toolbridge.worker.loop_watch import watching_loop
from toolbridge.worker.slots import Admission, WorkflowSlots

PAY = call("pay", order="A", cents=500)


def holding_tool(**options):
    running, release = [], asyncio.Event()

    @tool(**options)
    async def hold():
        """Hold."""
        running.append(True)
        await release.wait()

    return hold, running, release


@pytest.mark.parametrize("under", ["serve", "plugin"])
async def test_an_approved_call_is_paid_while_the_main_queue_is_full(client, env, under):
    env.setenv("TOOLBRIDGE_CONCURRENCY", "2")
    hold, running, release = holding_tool(effect="read")
    till, queue = Till(approval=True), client.settings.task_queue
    agents = [
        scripted([PAY, "Done."], till.tool),
        Agent("hog", ScriptedModel([[call("hold")] * 4, "Done."]), tools=[hold]),
    ]
    if under == "plugin":
        plugin = AgentsPlugin(agents, task_queue=queue)
        temporal = await temporalio.client.Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[plugin])
        worker = Worker(temporal, task_queue=queue, max_concurrent_activities=2)
    else:
        worker = serving(await connect(), agents)
    async with worker:
        run = await client.start("agent", "Pay.")
        request = await request_of(run)
        await client.start("hog", "Go.")
        await eventually(lambda: len(running) == 2)
        await run.approve(request.id, by="reviewer-1")
        assert ((await next_event(run, "call")).call.result, len(running)) == ("paid 500", 2)
        release.set()
        await run.result()


@pytest.mark.slow
@pytest.mark.history
async def test_a_call_keeps_waiting_on_a_queue_whose_workers_are_busy(client, env, serve):
    env.setenv("TOOLBRIDGE_CONCURRENCY", "1")
    env.setenv("TOOLBRIDGE_QUEUE_TIMEOUT_SECONDS", "1")
    hold, running, release = holding_tool(queue="payments")
    await serve(scripted([[call("hold"), call("hold")], "Done."], hold))
    run = await client.start("agent", "Go.")

    async def timed_out_twice():
        events = (await run.handle.fetch_history()).events
        return sum(event.HasField("activity_task_timed_out_event_attributes") for event in events) >= 2

    await eventually(timed_out_twice)
    assert len(running) == 1
    release.set()
    assert [[a.status for a in made.attempts] for made in (await run.result()).calls] == [["ok"], ["ok"]]


async def test_work_that_is_under_way_goes_before_new_runs(launch):
    run = await launch(scripted([PAY, "Done."], Till().tool))
    await run.result()
    scheduled = [
        e.activity_task_scheduled_event_attributes for e in (await run.handle.fetch_history()).events
    ]
    priorities = [
        (task.activity_type.name, task.priority.priority_key) for task in scheduled if task.activity_id
    ]
    assert priorities == [(names.MODEL, 3), ("pay", 1), (names.MODEL, 2)]


async def test_slots_grow_while_the_loop_keeps_up_and_not_while_it_lags():
    with watching_loop():
        slots = Admission(most=None, load=WorkflowSlots())
        for slots.running in range(120):  # more than any fixed default
            await slots.reserve_slot(None)
        time.sleep(0.2)  # noqa: ASYNC251  (this is the lag)
        assert slots.try_reserve_slot(None) is None
        async with asyncio.timeout(30):
            await slots.reserve_slot(None)


async def test_no_more_is_taken_while_workflow_tasks_are_crowded(launch, monkeypatch):
    monkeypatch.setattr(WorkflowSlots, "crowded", True)
    hold, running, release = holding_tool(effect="read")
    run = await launch(scripted([[call("hold")] * 40, "Done."], hold))
    await eventually(lambda: len(running) >= 32)
    await run.status()
    assert len(running) == 32
    monkeypatch.undo()
    await eventually(lambda: len(running) == 40)
    release.set()
    await run.result()


def test_no_more_tasks_are_taken_while_those_that_were_have_not_begun():
    slots = Admission(most=100)
    assert len(list(iter(lambda: slots.try_reserve_slot(None), None))) == 20
    slots.running += 1
    assert slots.try_reserve_slot(None) is not None


async def test_a_stopping_worker_leaves_a_turn_that_it_has_not_begun_to_the_next(client, serve, monkeypatch):
    taken, admit = asyncio.Event(), Throttle.admit

    async def held_back(throttle, account):
        if not taken.is_set():
            taken.set()
            await activity.wait_for_worker_shutdown()
        await admit(throttle, account)

    monkeypatch.setattr(Throttle, "admit", held_back)
    with Vendor(lambda request: Reply("Done.")) as vendor:
        agent = Agent("agent", vendor.model("openai"))
        async with serving(client, [agent]):
            run = await client.start("agent", "Go.")
            await taken.wait()
        assert vendor.requests == []
        await serve(agent)
        result = await run.result()
    assert (result.text, result.spend.lost_attempts, len(vendor.requests)) == ("Done.", 0, 1)
