"""The floor: as many activities as an agent needs, with nothing in them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from . import ADDRESS, SANDBOX, Play


@activity.defn
async def nothing() -> None:
    pass


@workflow.defn
class Bare:
    @workflow.run
    async def run(self, turns: int) -> str:
        for _ in range(2 * turns + 1):
            await workflow.execute_activity(nothing, start_to_close_timeout=timedelta(seconds=30))
        return f"Read {turns}."


@asynccontextmanager
async def serving() -> AsyncIterator[Play]:
    client = await Client.connect(ADDRESS)

    async def play(id: str, turns: int) -> str:
        return await client.execute_workflow(Bare.run, turns, id=id, task_queue=__name__)

    async with Worker(
        client, task_queue=__name__, workflows=[Bare], activities=[nothing], workflow_runner=SANDBOX
    ):
        yield play
