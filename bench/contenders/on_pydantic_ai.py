import os
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager

from pydantic_ai import Agent, RunContext, UsageLimits
from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow, TemporalDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

from . import ADDRESS, INSTRUCTIONS, MODEL_URL, SANDBOX, Play, read

model = OpenAIChatModel("instant", provider=OpenAIProvider(base_url=MODEL_URL, api_key="none"))


async def _read_along(ctx: RunContext[None], events: AsyncIterable[object]) -> None:
    async for _ in events:
        pass


# It streams only for a handler.
durability = TemporalDurability(event_stream_handler=_read_along if os.environ.get("BENCH_STREAMS") else None)
agent = Agent(model, name="reader", instructions=INSTRUCTIONS, tools=[read], capabilities=[durability])


@workflow.defn
class Reader(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, prompt: str) -> str:
        return str((await agent.run(prompt, usage_limits=UsageLimits(request_limit=None))).output)


@asynccontextmanager
async def serving() -> AsyncIterator[Play]:
    client = await Client.connect(ADDRESS, plugins=[PydanticAIPlugin()])

    async def play(id: str, turns: int) -> str:
        return await client.execute_workflow(Reader.run, f"turns={turns}", id=id, task_queue=__name__)

    async with Worker(client, task_queue=__name__, workflows=[Reader], workflow_runner=SANDBOX):
        yield play
