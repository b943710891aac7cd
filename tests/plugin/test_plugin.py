import asyncio
import os
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from opentelemetry.sdk.trace import TracerProvider
from temporalio import activity
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.contrib.opentelemetry import TracingInterceptor
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig
from temporalio.worker import Replayer, Worker

from tests.plugin.orders_workflow import Complaint, HandleComplaint, shout
from tests.support.agents import Till, scripted, unique
from tests.support.codec import REVERSING
from tests.support.encryption import ENCRYPTION_KEY
from tests.support.telemetry import Scrape
from tests.support.waiting import eventually, next_event, request_of
from toolbridge import Agent, RunFailed, ToolbridgeError, connect, tool
from toolbridge.plugin import AgentsPlugin
from toolbridge.temporal.devserver import free_port
from toolbridge.testing import ScriptedModel, call

SCRIPT = [call("pay", order="A", cents=5), "Refunded."]


class Team:
    """A Temporal application that was there before toolbridge."""

    def __init__(self, agent):
        self.queue = unique("orders")
        self.plugin = AgentsPlugin([agent], task_queue=self.queue)

    async def connect(self, **options):
        options = {"data_converter": pydantic_data_converter, "plugins": [self.plugin], **options}
        self.temporal = await Client.connect(os.environ["TEMPORAL_ADDRESS"], **options)

    @asynccontextmanager
    async def working(self, **options):
        await self.connect(**options)
        async with Worker(
            self.temporal, task_queue=self.queue, workflows=[HandleComplaint], activities=[shout]
        ):
            yield

    async def complain(self, text="Refund A.", **fields):
        complaint = Complaint(**{"text": text, "run_id": unique(), **fields})
        parent = await self.temporal.start_workflow(
            HandleComplaint.run, complaint, id=unique("parent"), task_queue=self.queue
        )
        return parent, complaint.run_id


@pytest.mark.slow
@pytest.mark.own_server
async def test_a_teams_workflow_runs_an_agent_as_its_child(client, env, collector):
    env.setenv("TOOLBRIDGE_ENCRYPTION_KEYS", ENCRYPTION_KEY)
    env.setenv("TOOLBRIDGE_TRACES", "on")
    till, address = Till(approval=True, queue="payments"), f"127.0.0.1:{free_port()}"
    team, client = Team(scripted(SCRIPT, till.tool)), await connect()
    runtime = Runtime(
        telemetry=TelemetryConfig(metrics=PrometheusConfig(address, counters_total_suffix=True))
    )
    tracer = TracerProvider().get_tracer("shop")
    async with (
        team.working(runtime=runtime, interceptors=[TracingInterceptor(tracer)]),
        Worker(team.temporal, task_queue=f"{client.settings.queue_prefix}payments"),
    ):
        with tracer.start_as_current_span("request") as caller:
            parent, id = await team.complain()
        [request] = await eventually(client.pending)
        [listed] = await client.runs(agent="agent", state="waiting")
        assert (request.workflow_id, listed.id, listed.title, till.paid) == (id, id, "Refund A.", [])
        await client.run(id).approve(request.id, by="reviewer-1")
        assert await parent.result() == ["REFUNDED.", "paid 5"]
        assert Scrape(address)("toolbridge_endings_total", ending="done") == 1

        again, _ = await team.complain(run_id=id)
        with pytest.raises(WorkflowFailureError) as failed:
            await again.result()
        assert "already started" in str(failed.value.cause)

    [(_, _, ctx)] = till.runs
    assert ctx.context == {"who": "c-1"}
    assert {span.trace for span in collector.spans} == {f"{caller.get_span_context().trace_id:032x}"}
    assert collector.names["execute_tool pay"] == collector.names["invoke_agent agent"] == 1
    replayer = Replayer(
        workflows=[HandleComplaint], data_converter=pydantic_data_converter, plugins=[team.plugin]
    )
    for handle in (parent, team.temporal.get_workflow_handle(id)):
        history = await handle.fetch_history()
        assert not any(b"Refund A." in event.SerializeToString() for event in history.events)
        await replayer.replay_workflow(history)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"text": " "}, "The prompt is empty"),
        ({"run_id": ""}, "A run's ID"),
        ({"agent": "x"}, "No agent is named"),
    ],
)
async def test_a_child_that_cannot_run_fails_its_parent_with_the_cause(client, fields, message):
    team = Team(scripted([]))
    async with team.working():
        parent, _ = await team.complain(**fields)
        with pytest.raises(WorkflowFailureError) as failed:
            await parent.result()
    cause = failed.value.cause
    assert message in str(cause.cause or cause)


@pytest.mark.own_server
async def test_terminating_the_parent_lets_an_effect_finish_under_the_teams_own_codec(client):
    landed = asyncio.Event()
    till = Till(landed.wait)
    team = Team(scripted(SCRIPT, till.tool))
    async with team.working(data_converter=REVERSING):
        parent, id = await team.complain()
        await eventually(lambda: till.paid)
        await parent.terminate()

        async def asked_to_stop():
            described = await team.temporal.get_workflow_handle(id).describe()
            return described.raw_description.workflow_extended_info.cancel_requested

        await eventually(asked_to_stop)
        landed.set()
        with pytest.raises(RunFailed, match="cancelled") as failed:
            await team.plugin.client(team.temporal).run(id).result()
    assert [made.result for made in failed.value.record.calls] == ["paid 5"]


@asynccontextmanager
async def until_shut_down(worker):
    running = asyncio.create_task(worker.run())
    yield
    await worker.shutdown()
    running.cancel()  # as the end of the host's program would


@pytest.mark.parametrize("hosting", [lambda worker: worker, until_shut_down], ids=["with", "shutdown"])
async def test_a_worker_has_not_stopped_until_its_effect_has_landed_and_its_deps_are_closed(client, hosting):
    happened = []

    async def land():
        await activity.wait_for_worker_shutdown()
        happened.append("landed")

    @asynccontextmanager
    async def bank():
        yield
        happened.append("closed")

    till = Till(land)
    team = Team(scripted(SCRIPT, till.tool, deps=bank))
    await team.connect()
    async with hosting(Worker(team.temporal, task_queue=team.queue)):
        run = await team.plugin.client(team.temporal).start("agent", "Refund A.")
        await eventually(lambda: till.paid)
    assert happened == ["landed", "closed"]

    async with team.working():
        result = await run.result()
    assert ([made.result for made in result.calls], till.paid) == (["paid 5"], [("A", 5)])


async def test_effects_stop_being_taken_while_the_hosts_worker_still_drains(client):
    reading, told_to_stop, read = asyncio.Event(), asyncio.Event(), []

    @tool(effect="read", timeout=timedelta(seconds=20))
    async def linger() -> str:
        """Hold the host's worker open."""
        reading.set()
        read.append(await told_to_stop.wait())
        return "read"

    async def land():
        await activity.wait_for_worker_shutdown()
        told_to_stop.set()

    till, queue = Till(land), unique("orders")
    agents = [scripted(SCRIPT, till.tool), Agent("reader", ScriptedModel([call("linger")]), tools=[linger])]
    plugin = AgentsPlugin(agents, task_queue=queue)
    temporal = await Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[plugin])
    async with Worker(temporal, task_queue=queue, graceful_shutdown_timeout=timedelta(minutes=1)):
        await plugin.client(temporal).start("agent", "Refund A.")
        await eventually(lambda: till.paid)
        await plugin.client(temporal).start("reader", "Read.")
        await reading.wait()
    assert read == [True]


async def test_mistakes_in_setting_up_are_named(client, env):
    team = Team(scripted([]))
    with pytest.raises(ToolbridgeError, match="Give the plugin to the client"):
        Worker(client.temporal, task_queue=team.queue, plugins=[team.plugin])
    env.setenv("TOOLBRIDGE_ENCRYPTION_KEYS", ENCRYPTION_KEY)
    with pytest.raises(ToolbridgeError, match="a payload codec of its own"):
        await Team(scripted([])).connect(data_converter=REVERSING)


async def test_a_worker_that_cannot_register_its_attributes_stops_and_says_what_to_run(client):
    name, team = unique("full"), Team(scripted([]))
    await client.temporal.workflow_service.register_namespace(
        RegisterNamespaceRequest(namespace=name, workflow_execution_retention_period={"seconds": 86_400})
    )
    keywords = {
        f"Own{n}": IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD for n in range(10)
    }  # all there is room for
    await client.temporal.operator_service.add_search_attributes(
        AddSearchAttributesRequest(namespace=name, search_attributes=keywords)
    )
    with pytest.raises(ToolbridgeError, match="temporal operator search-attribute create"):
        async with team.working(namespace=name):
            await asyncio.Event().wait()


@pytest.mark.usefixtures("signing")
async def test_a_hosts_callback_that_allows_only_its_own_patches_turns_no_protection_off(client):
    team = Team(scripted(SCRIPT, (till := Till(approval=True)).tool))
    await team.connect()
    async with Worker(
        team.temporal, task_queue=team.queue, patch_activation_callback=lambda patch: patch.patch_id == "ours"
    ):
        run = await team.plugin.client(team.temporal).start("agent", "Go.")
        request = await request_of(run)
        await run.handle.signal("decide", {"request_id": request.id, "action": "approve", "by": "anyone"})
        assert ("not signed" in (await next_event(run, "decision")).verdict.message, till.runs) == (True, [])
        await run.approve(request.id, by="reviewer-1")
        assert (await run.result()).calls[0].outcome == "ok"


async def test_a_child_run_has_the_tenant_that_is_named_or_its_parents(env):
    team = Team(scripted(SCRIPT, (till := Till()).tool))
    async with team.working():

        def complain(parent, tenant=None):
            complaint = Complaint(text="Refund A.", run_id=unique(), tenant=tenant)
            return team.temporal.execute_workflow(
                HandleComplaint.run, complaint, id=unique(parent), task_queue=team.queue
            )

        await complain("parent", "north")
        await complain("tenant:south:parent")
        with pytest.raises(WorkflowFailureError) as refused:
            await complain("tenant:south:parent", "north")
    assert "cannot start a run for 'north'" in str(refused.value.cause)
    assert [ctx.tenant for *_, ctx in till.runs] == ["north", "south"]
