"""Model turns and the host's own activities, on one worker."""

import asyncio
import threading
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from tests.support.vendor import Reply, Vendor
from tests.support.waiting import eventually
from toolbridge import Agent
from toolbridge.plugin import AgentsPlugin
from toolbridge.worker import slots

running = []


@activity.defn
async def chore() -> int:
    running.append(1)
    await asyncio.sleep(0.1)
    at_once = len(running)
    running.pop()
    return at_once


@workflow.defn(sandboxed=False)
class Chores:
    @workflow.run
    async def run(self, count: int) -> int:
        chores = [
            workflow.execute_activity(chore, start_to_close_timeout=timedelta(seconds=30))
            for _ in range(count)
        ]
        return max(await asyncio.gather(*chores))


async def test_model_turns_take_none_of_the_hosts_slots_and_its_own_limit_holds(client):
    answer, queue = threading.Event(), client.settings.task_queue
    with Vendor(lambda request: answer.wait(60) and Reply("Done.")) as vendor:
        plugin = AgentsPlugin([Agent("agent", vendor.model("openai"))], task_queue=queue)
        temporal = await Client.connect(client.temporal.service_client.config.target_host, plugins=[plugin])
        async with Worker(
            temporal, task_queue=queue, workflows=[Chores], activities=[chore], max_concurrent_activities=2
        ):
            runs = [await plugin.client(temporal).start("agent", "Go.") for _ in range(4)]
            await eventually(lambda: len(vendor.requests) == 4)
            assert await temporal.execute_workflow(Chores.run, 6, id=queue, task_queue=queue) <= 2
            answer.set()
            assert {(await run.result()).text for run in runs} == {"Done."}


async def test_the_hosts_activity_starts_while_turns_are_held_back(client, monkeypatch):
    monkeypatch.setattr(slots, "_ALWAYS", 1)
    monkeypatch.setattr(slots, "lag", lambda: 1.0)
    answer, queue = threading.Event(), client.settings.task_queue
    with Vendor(lambda request: answer.wait(60) and Reply("Done.")) as vendor:
        plugin = AgentsPlugin([Agent("agent", vendor.model("openai"))], task_queue=queue)
        temporal = await Client.connect(client.temporal.service_client.config.target_host, plugins=[plugin])
        async with Worker(
            temporal,
            task_queue=queue,
            workflows=[Chores],
            activities=[chore],
            max_concurrent_activity_task_polls=1,
        ):
            runs = [await plugin.client(temporal).start("agent", "Go.") for _ in range(40)]
            await eventually(lambda: vendor.requests)
            for number in range(3):
                assert await temporal.execute_workflow(
                    Chores.run, 1, id=f"{queue}-{number}", task_queue=queue
                )
            assert len(vendor.requests) < len(runs)
            answer.set()
            assert {(await run.result()).text for run in runs} == {"Done."}
