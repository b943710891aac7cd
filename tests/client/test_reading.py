"""Reading stays cheap: a busy worker is waited for, and a long run is not read from its start."""

import asyncio
import logging

import pytest

from tests.cli.invoking import cli, cli_json
from tests.support.agents import Till, scripted
from tests.support.histories import executions
from tests.support.waiting import eventually, next_event, request_of
from toolbridge import connect
from toolbridge.client.reading import events
from toolbridge.client.reading.execution import Execution
from toolbridge.temporal.presence import announcing
from toolbridge.testing import call
from toolbridge.worker import serve as serve_agents


@pytest.fixture
def replays(env):
    """The run ID of each execution that a client replays."""
    replayed, replay = [], Execution.replay
    env.setattr(Execution, "replay", lambda self: replayed.append(self._handle.run_id) or replay(self))
    return replayed


@pytest.mark.slow
async def test_workers_that_are_busy_are_waited_for_and_called_busy(client, serve, replays, caplog):
    agent = scripted([call("pay", order="A", cents=5), "Done."], Till(approval=True).tool)
    async with serve_agents(await connect(), [agent]):
        run = await client.start("agent", "Go")
        request = await request_of(run)
    async with announcing(client.temporal, client.settings.task_queue):  # alive, and taking no work
        with caplog.at_level(logging.WARNING):
            approving = asyncio.create_task(run.approve(request.id, by="reviewer-1"))
            ending = asyncio.create_task(run.result())
            stalled = await next_event(run, "stalled")
            await eventually(lambda: "are busy" in caplog.text)
        assert (stalled.busy, "Start one" in stalled.text + caplog.text) == (True, False)
        assert (replays, approving.done()) == ([], False)
        await serve(agent)
        assert (await approving).status == "settled"
        await ending


@pytest.mark.slow
@pytest.mark.hasty
async def test_the_latest_page_and_a_resent_message_read_one_execution_at_most(client, serve, replays, env):
    env.setattr(events, "PAGE_EVENTS", 3)
    await serve(scripted(lambda messages: f"Reply to {messages[-1].text}"))
    chat = client.chat("agent")
    for number in range(12):
        await chat.send(f"m{number}", id=f"m{number}")
    chain = [history.run_id for history in await executions(chat)]
    assert len(chain) > 3

    replays.clear()
    shown = (await cli("show", chat.id)).stdout
    assert ("Reply to m11" in shown, "m10" in shown, "--before 33" in shown) == (True, False, True)
    assert set(replays) <= set(chain[-2:])
    assert "Reply to m10" in (await cli("show", chat.id, "--before", "33")).stdout

    replays.clear()
    assert (await chat.send("m0", id="m0")).text == "Reply to m0"
    assert len(replays) == 1
    assert len((await cli_json("show", chat.id))["events"]) == 36
