"""Preparing a call for a person."""

import asyncio
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from toolbridge.records import limits, names
from toolbridge.records.tasks import Review, ReviewTask
from toolbridge.records.text import clip, describe, well_formed
from toolbridge.tools import values
from toolbridge.tools.approval import Approval
from toolbridge.tools.arguments import InvalidArguments
from toolbridge.tools.context import ToolError
from toolbridge.tools.options import require_count
from toolbridge.tools.tool import AnyTool

from .contexts import Contexts
from .heartbeat import heartbeats
from .planning import key_of
from .registry import Registry
from .user_code import call_hook, final_from, message_of


class ReviewActivities:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @activity.defn(name=names.REVIEW)
    async def review(self, task: ReviewTask) -> Review:
        """Any other exception is retried and then refuses the call: the gate fails closed."""
        if task.scope.agent not in self._registry.agents:  # in the middle of a deploy, another worker has it
            raise ApplicationError(self._registry.unknown(task.scope.agent))
        tool = self._registry.tool(task.scope.agent, task.tool)
        if tool is None:
            return Review(status="refused", text="Not run: this tool is no longer available.")
        with heartbeats(), final_from(attempt=3):
            try:
                async with asyncio.timeout(tool.declaration.policy.timeout.total_seconds() + 5):
                    return await review_call(tool, task, await Contexts.of_call(self._registry, task, tool))
            except (InvalidArguments, ToolError) as error:
                return Review(status="refused", text=message_of(error))


async def review_call(tool: AnyTool, task: ReviewTask, contexts: Contexts) -> Review:
    approval, args, key = tool.declaration.gate or Approval(), task.args, task.key
    if task.edited:
        args, value = values.validate(tool, args)
        key = await key_of(tool, value, contexts, task.call_id)

    async def ask(hook: Any) -> Any:
        # Each hook gets its own value, so that one which changes it cannot mislead the next.
        ctx = contexts.for_call(task.call_id, key)
        return await call_hook(
            hook, values.rebuild(tool, args), ctx, tool.declaration.policy.timeout.total_seconds()
        )

    if approval.when and await _waived(ask(approval.when), task) and not task.edited:
        return Review(status="waived")
    preview = await ask(approval.preview) if approval.preview else describe(tool.name, args)
    if not isinstance(preview, str) or not preview.strip():
        raise TypeError(f"The preview of {tool.name} must return a sentence, not {preview!r}.")
    quorum = await ask(approval.quorum) if callable(approval.quorum) else approval.quorum
    require_count(f"The quorum of {tool.name}", quorum, most=100)
    return Review(
        status="ask",
        text=well_formed(clip(preview, limits.NOTE_CHARS)),
        args=args,
        key=key,
        quorum=quorum,
        timeout=approval.timeout,
        args_schema=tool.schema,
    )


async def _waived(answer: Any, task: ReviewTask) -> bool:
    try:
        return await answer is False
    except (InvalidArguments, ToolError):
        raise
    except Exception:
        activity.logger.exception("`when` failed on call %s, so a person is asked", task.call_id)
        return False
