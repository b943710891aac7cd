"""Preparing a call for a person."""

import asyncio
from contextlib import suppress

from temporalio import activity

from toolbridge.activities.runtime.ancestors import halt_above
from toolbridge.activities.runtime.call_guards import CallRefused, require_allowed
from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.hooks import guarded_result
from toolbridge.activities.runtime.registry import Registry
from toolbridge.activities.runtime.user_code import final_from, message_of
from toolbridge.activities.tools.keys import key_of, keys_of
from toolbridge.activities.tools.limits import amount_of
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
            contexts = await Contexts.of_call(self._registry, task, tool)
            try:
                async with asyncio.timeout(tool.declaration.policy.timeout.total_seconds() + 5):
                    review = await review_call(tool, task, contexts)
                if task.edited and not task.again:  # the guard has seen only the model's values
                    await require_allowed(tool.name, review.args, contexts, task.call_id)
            except CallRefused as refusal:
                return Review(status="refused", text=str(refusal))
            except (InvalidArguments, ToolError) as error:
                ctx = contexts.for_call(task.call_id, task.key)
                text, blocked = await guarded_result(agent.guard.result, message_of(error), ctx)
                return Review(status="refused", text=text, blocked=blocked)
            review.halt = await halt_above(task.scope.parent) if task.edited else None
            return review


def _takes_as_approved(tool: AnyTool, task: ReviewTask) -> bool:
    """Then the values stay exactly as they are. Validating them again could put a set in another order."""
    with suppress(InvalidArguments):
        values.rebuild(tool, task.args)
        return True
    return False


async def _key_after_edit(tool: AnyTool, value: object, task: ReviewTask, contexts: Contexts) -> str | None:
    if task.key and task.key in await keys_of(tool, value, contexts, task.call_id):
        return task.key
    key, _ = await key_of(tool, value, contexts, task.call_id)
    return key


async def review_call(tool: AnyTool, task: ReviewTask, contexts: Contexts) -> Review:
    args, key = task.args, task.key
    if not _takes_as_approved(tool, task) if task.again else task.edited:
        args, value = values.validate(tool, args)
        key = await _key_after_edit(tool, value, task, contexts)
    gate, over = Gate(tool, args, contexts, task.call_id, key), task.over
    if over:
        limit = next((each for each in tool.declaration.limits if each.name == over.limit), None)
        if limit is None or limit.over is None:
            raise ToolError("Not run: the tool's limits have changed. Call it again.")
        gate.ask_instead(limit.over)
        amount = await amount_of(limit, tool, args, contexts.for_call(task.call_id, key))
        over = over.model_copy(update={"amount": amount})
    if await gate.waived() and not task.edited:
        return Review(status="waived", over=over)
    return Review(
        status="ask",
        text=await gate.preview(),
        args=args,
        key=key,
        quorum=await gate.quorum(),
        deciders=await gate.deciders(),
        timeout=gate.approval.timeout,
        args_schema=None if tool.declaration.undoes else tool.schema,
        when_failed=gate.when_failed or None,
        over=over,
        unsafe=gate.unsafe or None,
    )
