"""What an agent opens once in each worker process."""

import asyncio
import os
from contextlib import asynccontextmanager, contextmanager

import pytest
import temporalio.client
from temporalio.worker import Worker

from tests.support.agents import Till, scripted
from tests.support.waiting import eventually
from toolbridge import Agent, Guard, ToolbridgeError, ToolContext, tool
from toolbridge.plugin import AgentsPlugin
from toolbridge.testing import Harness, ScriptedModel, call
from toolbridge.worker import serve as serving

PAY = call("pay", order="A", cents=500)


class Shop:
    def __init__(self):
        self.log = []

    @contextmanager
    def open(self):
        self.log.append("open")
        yield self
        self.log.append("close")

    @asynccontextmanager
    async def open_async(self):
        with self.open():
            yield self


@pytest.mark.parametrize("kind", ["open", "open_async"])
async def test_agents_and_queues_share_one_which_is_closed_after_effects_have_drained(client, kind):
    shop, release = Shop(), asyncio.Event()

    @tool(queue="payments")
    async def pay(order: str, cents: int, ctx: ToolContext[Shop] | None = None):
        """Pay."""
        ctx.deps.log.append("paying")
        await release.wait()
        ctx.deps.log.append("paid")

    def instructions(ctx):
        ctx.deps.log.append("instructions")
        return ""

    script = ScriptedModel([PAY, "Done."])
    agents = [
        Agent(name, script, instructions, [pay], deps=getattr(shop, kind)) for name in ("first", "second")
    ]
    async with serving(client, agents):
        await client.start("second", "Pay.")
        await eventually(lambda: "paying" in shop.log)
        asyncio.get_running_loop().call_later(0.5, release.set)  # by when the worker is stopping
    assert shop.log == ["open", "instructions", "paying", "paid", "close"]


async def test_a_process_opens_only_what_its_queues_need(client):
    paying, other = Shop(), Shop()
    agents = [
        scripted([], Till(queue="payments").tool, deps=paying.open),
        Agent("other", ScriptedModel([]), deps=other.open),
    ]
    async with serving(client, agents, [f"{client.settings.queue_prefix}payments"]):
        assert (paying.log, other.log) == (["open"], [])


async def test_under_the_plugin_one_is_shared_by_all_of_the_hosts_workers(client):
    shop, till, settings = Shop(), Till(queue="payments"), client.settings
    plugin = AgentsPlugin(
        [scripted([PAY, "Done."], till.tool, deps=shop.open_async)], task_queue=settings.task_queue
    )
    temporal = await temporalio.client.Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[plugin])
    async with (
        Worker(temporal, task_queue=settings.task_queue),
        Worker(temporal, task_queue=f"{settings.queue_prefix}payments"),
    ):
        await (await client.start("agent", "Pay.")).result()
    await eventually(lambda: "close" in shop.log)
    assert (till.runs[0][2].deps, shop.log) == (shop, ["open", "close"])


@pytest.mark.parametrize("given", ["value", "function"])
async def test_the_kit_replaces_them(env, given):
    real, till = Shop(), Till()

    @contextmanager
    def fake():
        yield "fake"

    agent = Agent("agent", lambda ctx: 1 / 0, tools=[till.tool], deps=real.open)
    harness = Harness(os.environ["TEMPORAL_ADDRESS"])
    await harness.run(
        agent, "Pay.", model=[PAY, "Done."], deps="fake" if given == "value" else fake, by="test"
    )
    assert (till.runs[0][2].deps, till.runs[0][2].started_by, real.log) == ("fake", "test", [])


async def test_a_worker_whose_deps_do_not_open_does_not_start(client):
    @contextmanager
    def open_pool():
        raise ConnectionRefusedError("The database is down.")
        yield

    with pytest.raises(ToolbridgeError, match="open_pool could not be opened: ConnectionRefusedError"):
        async with serving(client, [scripted([], deps=open_pool)]):
            pass


def undecorated():
    yield


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"deps": undecorated}, "decorate it with @contextmanager"),
        ({"deps": Shop().open()}, "not its result"),
        ({"deps": lambda ctx: None}, "deps must be a function"),
        ({"guard": lambda text, ctx: text}, "must be a Guard"),
        ({"instructions": lambda: ""}, r"takes \(ctx\)"),
    ],
)
def test_a_mistake_is_found_where_it_is_declared(options, fault):
    with pytest.raises(TypeError, match=fault):
        Agent("agent", "openai", **options)


def test_a_guards_hooks_are_checked_too():
    with pytest.raises(TypeError, match=r"Guard's answer must be a function that takes \(text, ctx\)"):
        Guard(answer=lambda text: text)
