"""The load app under the plugin, inside a worker that has work of its own."""

import asyncio
import os
import time
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from toolbridge.plugin import AgentsPlugin
from toolbridge.settings import load_settings

from .load_app import agents


@activity.defn
async def chore() -> float:
    """The seconds that it waited for a slot."""
    return time.time() - activity.info().scheduled_time.timestamp()


@workflow.defn(name="Chore", sandboxed=False)
class Chore:
    @workflow.run
    async def run(self) -> float:
        return await workflow.execute_activity(chore, start_to_close_timeout=timedelta(seconds=30))


async def main() -> None:
    queue = load_settings().task_queue
    plugin = AgentsPlugin(agents, task_queue=queue)
    temporal = await Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[plugin])
    await Worker(temporal, task_queue=queue, workflows=[Chore], activities=[chore]).run()


if __name__ == "__main__":
    asyncio.run(main())
