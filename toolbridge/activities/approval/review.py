"""Preparing a call for a person."""

import asyncio

from temporalio import activity

from toolbridge.activities.model.planning import key_of
from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.registry import Registry
from toolbridge.activities.runtime.user_code import final_from, message_of
from toolbridge.records import names
from toolbridge.records.tasks import Review, ReviewTask
from toolbridge.tools import values
from toolbridge.tools.arguments import InvalidArguments
from toolbridge.tools.context import ToolError
from toolbridge.tools.tool import AnyTool

from .gate import Gate


class ReviewActivities:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @activity.defn(name=names.REVIEW)
    async def review(self, task: ReviewTask) -> Review:
        """Any other exception is retried and then refuses the call: the gate fails closed."""
        agent = self._registry.require_agent(task.scope.agent)
        tool = self._registry.tool(agent.name, task.tool)
        if tool is None:
            return Review(status="refused", text="Not run: this tool is no longer available.")
        with heartbeats(), final_from(attempt=3):
            try:
                async with asyncio.timeout(tool.declaration.policy.timeout.total_seconds() + 5):
                    return await review_call(tool, task, await Contexts.of_call(self._registry, task, tool))
            except (InvalidArguments, ToolError) as error:
                return Review(status="refused", text=message_of(error))


async def review_call(tool: AnyTool, task: ReviewTask, contexts: Contexts) -> Review:
    args, key = task.args, task.key
    if task.edited:
        args, value = values.validate(tool, args)
        key = await key_of(tool, value, contexts, task.call_id)
    gate = Gate(tool, args, contexts, task.call_id, key)
    if await gate.waived() and not task.edited:
        return Review(status="waived")
    return Review(
        status="ask",
        text=await gate.preview(),
        args=args,
        key=key,
        quorum=await gate.quorum(),
        deciders=await gate.deciders(),
        timeout=gate.approval.timeout,
        args_schema=tool.schema,
    )
