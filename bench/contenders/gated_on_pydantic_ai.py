"""Pydantic AI's plain approval: the run stops with deferred calls, and goes on after a signal."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from pydantic_ai import Agent, DeferredToolRequests, Tool
from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow, TemporalDurability
from pydantic_ai.tools import DeferredToolResults
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from . import ADDRESS, INSTRUCTIONS, SANDBOX, Play, read
from .on_pydantic_ai import model

agent = Agent(
    model,
    name="gated",
    instructions=INSTRUCTIONS,
    tools=[Tool(read, requires_approval=True)],
    output_type=[str, DeferredToolRequests],
    capabilities=[TemporalDurability()],
)
_inbox: defaultdict[str, asyncio.Queue[str]] = defaultdict(asyncio.Queue)


@activity.defn
async def notify(call_id: str) -> None:
    _inbox[activity.info().workflow_id or ""].put_nowait(call_id)


@workflow.defn
class Gated(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)
    approved = ""

    @workflow.signal
    def approve(self, call_id: str) -> None:
        self.approved = call_id

    @workflow.run
    async def run(self, prompt: str) -> str:
        asked = await agent.run(prompt)
        assert isinstance(asked.output, DeferredToolRequests)
        call_id = asked.output.approvals[0].tool_call_id
        await workflow.execute_activity(notify, call_id, start_to_close_timeout=timedelta(seconds=30))
        await workflow.wait_condition(lambda: self.approved == call_id, timeout=timedelta(days=1))
        decided = DeferredToolResults(approvals={call_id: True})
        return str(
            (await agent.run(message_history=asked.all_messages(), deferred_tool_results=decided)).output
        )


@asynccontextmanager
async def serving() -> AsyncIterator[Play]:
    client = await Client.connect(ADDRESS, plugins=[PydanticAIPlugin()])

    async def play(id: str, turns: int) -> str:
        run = await client.start_workflow(Gated.run, f"turns={turns}", id=id, task_queue=__name__)
        await run.signal(Gated.approve, await _inbox[id].get())
        return await run.result()

    async with Worker(
        client, task_queue=__name__, workflows=[Gated], activities=[notify], workflow_runner=SANDBOX
    ):
        yield play
