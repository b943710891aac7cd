from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from agents import Agent, OpenAIProvider, Runner, set_trace_processors
from openai import AsyncOpenAI
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
from temporalio.openai_agents.workflow import activity_as_tool
from temporalio.worker import Worker

from . import ADDRESS, INSTRUCTIONS, MODEL_URL, SANDBOX, Play, read

TIMEOUT = timedelta(seconds=30)
read_activity = activity.defn(read)
agent = Agent(
    name="reader",
    model="instant",
    instructions=INSTRUCTIONS,
    tools=[activity_as_tool(read_activity, start_to_close_timeout=TIMEOUT)],
)


@workflow.defn
class Reader:
    @workflow.run
    async def run(self, prompt: str) -> str:
        return str((await Runner.run(agent, prompt, max_turns=2000)).final_output)


@asynccontextmanager
async def serving() -> AsyncIterator[Play]:
    set_trace_processors([])  # nothing is exported
    openai = AsyncOpenAI(base_url=MODEL_URL, api_key="none", max_retries=0)
    plugin = OpenAIAgentsPlugin(
        model_params=ModelActivityParameters(start_to_close_timeout=TIMEOUT),
        model_provider=OpenAIProvider(openai_client=openai, use_responses=False),
    )
    client = await Client.connect(ADDRESS, plugins=[plugin])

    async def play(id: str, turns: int) -> str:
        return await client.execute_workflow(Reader.run, f"turns={turns}", id=id, task_queue=__name__)

    async with Worker(
        client, task_queue=__name__, workflows=[Reader], activities=[read_activity], workflow_runner=SANDBOX
    ):
        yield play
