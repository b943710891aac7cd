"""A workflow task that a worker first meets in a query's history is judged like any other."""

from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
import temporalio.client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from tests.support.agents import Till, scripted
from tests.support.overtaking import Overtaking
from tests.support.waiting import next_event, request_of
from toolbridge import Pending, connect, tool
from toolbridge.client.decisions import completion_of, decision_of
from toolbridge.client.reading.watch import snapshot
from toolbridge.plugin import AgentsPlugin
from toolbridge.testing import call
from toolbridge.worker import serve as serve_agents
from toolbridge.workflows.run.workflow import AgentRun


@pytest.fixture
async def relay(marked_server):
    async with Overtaking(marked_server.address).listening() as listening:
        yield listening


@pytest.fixture(params=["serve", "plugin"])
async def launch(request, client, relay, env):
    async with AsyncExitStack() as stack:

        async def start(agent):
            env.setenv("TEMPORAL_ADDRESS", relay.address)
            if request.param == "serve":
                worker = serve_agents(await connect(), [agent])
            else:
                plugin = AgentsPlugin([agent], task_queue=client.settings.task_queue)
                hosts = await temporalio.client.Client.connect(relay.address, plugins=[plugin])
                polls = PollerBehaviorSimpleMaximum(20)  # the relay holds one
                worker = Worker(
                    hosts, task_queue=client.settings.task_queue, workflow_task_poller_behavior=polls
                )
            await stack.enter_async_context(worker)
            return await client.start(agent.name, "Go.")

        yield start


async def asked_of_its_worker(run):
    return await (await snapshot(run._temporal, run.id)).execution.ask_worker(AgentRun.progress)


async def test_an_unsigned_approval_is_refused(signing, relay, launch):
    till = Till(approval=True)
    run = await launch(scripted([call("pay", order="A", cents=500), "Done."], till.tool))
    request = await request_of(run)
    unsigned = decision_of(request_id=request.id, action="approve", by="reviewer-1")

    assert await relay.race(run, asked_of_its_worker(run), run.handle.signal("decide", unsigned))
    verdict = (await next_event(run, "decision")).verdict
    assert (verdict.status, "not signed" in verdict.message, till.paid) == ("refused", True, [])


async def test_a_callback_is_not_lost(relay, launch):
    @tool
    async def collect() -> Pending:
        """Collect a parcel."""
        return Pending("Waiting for the parcel.", timeout=timedelta(days=14))

    run = await launch(scripted([call("collect"), "Done."], collect))
    waiting = await next_event(run, "pending")
    completion = completion_of(waiting.call_id, "Collected.", None, "courier", None)

    assert await relay.race(run, asked_of_its_worker(run), run.handle.signal("complete", completion))
    following = await anext(run.events(waiting.seq + 1))
    assert following.kind != "notice", following.text
    assert (await run.result()).calls[0].result == "Collected."
