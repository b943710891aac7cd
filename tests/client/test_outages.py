"""Whoever waits for a run goes on waiting while Temporal is away."""

import asyncio
import gc
from unittest import mock

import pytest
from temporalio.client import WithStartWorkflowOperation
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from tests.support.agents import Till, scripted
from tests.support.waiting import eventually, request_of
from toolbridge import Unreachable, connect
from toolbridge.client.reading.execution import Execution
from toolbridge.client.reading.watch import Snapshot
from toolbridge.temporal.devserver import DevServer
from toolbridge.temporal.updates import update_with_start
from toolbridge.testing import call
from toolbridge.worker import serve
from toolbridge.workflows.run.workflow import AgentRun


@pytest.mark.slow
async def test_a_result_and_a_reply_ride_out_an_outage(env, tmp_path, caplog):
    till = Till(approval=True)
    with DevServer(file=tmp_path / "temporal.sqlite") as server:
        client = await connect(server.address)
        async with serve(client, [scripted([call("pay", order="A", cents=5), "Done."], till.tool)]):
            run, chat = await client.start("agent", "Go."), client.chat("agent")
            waiting = asyncio.gather(run.result(), (await chat.post("Go.")).result())
            requests = {each: await request_of(each) for each in (run, chat)}
            server.process.kill()
            server.process.wait()
            await eventually(lambda: caplog.text.count("Waiting up to 120 seconds") >= 2, 90)
            await asyncio.to_thread(server.start)
            for each, request in requests.items():
                await each.approve(request.id, by="reviewer-1")
            assert [result.text for result in await waiting] == ["Done.", "Done."]
    assert "never retrieved" not in caplog.text


async def test_an_update_that_is_given_up_times_out_and_leaves_no_error_in_the_log(client, caplog):
    queue = client.settings.task_queue  # nobody serves it
    start = WithStartWorkflowOperation(
        "absent", id=queue, task_queue=queue, id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING
    )
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.2):
            await update_with_start(client.temporal, start, "change", [])
    del start
    await asyncio.sleep(0)
    gc.collect()
    assert "never retrieved" not in caplog.text


@pytest.mark.parametrize("wait", ["a reply", "events"])
async def test_a_wait_rides_out_an_outage_that_begins_while_it_reads(client, serve, monkeypatch, wait):
    await serve(scripted(lambda messages: "Done."))
    posted, ask, outages = await client.chat("agent").post("Go."), Execution.ask, [1]

    async def cut_off_once(execution, query, *args):
        if query is AgentRun.events and outages and outages.pop():
            raise RPCError("The connection was closed.", RPCStatusCode.UNAVAILABLE, b"")
        return await ask(execution, query, *args)

    monkeypatch.setattr(Execution, "ask", cut_off_once)
    if wait == "a reply":
        assert (await posted.result()).text == "Done."
    else:
        assert [event.kind async for event in posted.events() if event.seq] == ["turn", "answer"]
    assert not outages


async def test_events_that_do_not_follow_the_run_wait_out_no_outage(launch, monkeypatch):
    await (run := await launch(scripted(["Done."]))).result()
    outage = RPCError("The connection was closed.", RPCStatusCode.UNAVAILABLE, b"")
    monkeypatch.setattr(Snapshot, "stall_in_tree", mock.AsyncMock(side_effect=[outage, None]))
    with pytest.raises(Unreachable):
        [event async for event in run.events(follow=False)]
