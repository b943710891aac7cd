"""Several workers, and the settings that hold them back."""

import asyncio
import json
import threading

import pytest
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

from tests.support.agents import scripted
from tests.support.waiting import eventually
from toolbridge import tool
from toolbridge.testing import call


@pytest.mark.slow
async def test_workers_share_runs_with_nothing_cached(env, client, serve):
    env.setenv("TOOLBRIDGE_CACHED_RUNS", "0")  # every task replays, wherever it lands
    ran_on = set()

    def agent(worker):
        @tool(effect="read")
        async def count(n: int):
            """Count."""
            ran_on.add(worker)
            return n

        def script(messages):
            seen = [m.text for m in messages if m.role == "tool"]
            return call("count", n=len(seen)) if len(seen) < 4 else "".join(seen)

        return scripted(script, count)

    await serve(agent("first"))
    await serve(agent("second"))
    runs = [await client.start("agent", "Count.") for _ in range(8)]
    assert [(await run.result()).text for run in runs] == ["0123"] * 8
    assert ran_on == {"first", "second"}


async def test_concurrency_is_a_setting(env, launch):
    env.setenv("TOOLBRIDGE_CONCURRENCY", "3")
    running, most, released = 0, 0, asyncio.Event()

    @tool(effect="read")
    async def hold(n: int):
        """Hold."""
        nonlocal running, most
        running += 1
        most = max(most, running)
        await released.wait()
        running -= 1

    run = await launch(scripted([[call("hold", n=n) for n in range(9)], "Done."], hold))
    await eventually(lambda: running >= 3)
    await run.status()
    released.set()
    assert (len((await run.result()).calls), most) == (9, 3)


async def test_a_queue_has_a_rate_limit(env, client, launch):
    queue = f"{client.settings.queue_prefix}slow"
    env.setenv("TOOLBRIDGE_RATE_LIMITS", json.dumps({queue: 7}))

    @tool(effect="read", queue="slow")
    def crawl():
        """Crawl."""

    await (await launch(scripted([call("crawl"), "Done."], crawl))).result()
    asked = DescribeTaskQueueRequest(
        namespace="default",
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    described = await client.temporal.workflow_service.describe_task_queue(asked)
    assert {poller.rate_per_second for poller in described.pollers} == {7}


@pytest.mark.slow
async def test_slow_sync_tools_hold_up_no_other_run(client, serve):
    blocked, released = [], threading.Event()

    @tool(effect="read")
    def block(n: int):
        """Block."""
        blocked.append(n)
        return n < 0 or released.wait(60)

    def script(messages):
        return [call("block", n=n) for n in json.loads(messages[0].text)] if len(messages) == 1 else "Done."

    await serve(scripted(script, block))
    slow = await client.start("agent", json.dumps(list(range(60))))  # more than any default pool of threads
    await eventually(lambda: len(blocked) == 60)
    assert (await (await client.start("agent", "[-1]")).result()).text == "Done."
    released.set()
    assert (await slow.result()).errors == 0
