"""One attempt at a call, and asking the outside system whether a call happened."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.calls import Finding
from toolbridge.records.tasks import Report, ToolTask
from toolbridge.tools import values
from toolbridge.tools.context import NOT_HAPPENED, ToolContext, ToolError
from toolbridge.tools.tool import AnyTool

from .heartbeat import heartbeats
from .registry import Registry
from .user_code import TimedOut, call, call_hook, context_for, fault_of, message_of


class ToolActivities:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def named(self, tool_name: str) -> Callable[..., Any]:
        """An activity of the tool's own name, which is what the Temporal UI shows."""

        @activity.defn(name=tool_name)
        async def attempt(task: ToolTask) -> Report:
            return await self._attempt(task)

        return attempt

    async def _attempt(self, task: ToolTask) -> Report:
        run_id = activity.info().workflow_run_id
        reset = run_id if run_id != task.original_run_id else task.reset
        tool = self._registry.tool(task.scope.agent, task.tool)
        deduplicated = task.effect == "idempotent" and task.key is not None
        if task.effect != "read" and reset != task.cleared_reset and not deduplicated:
            report = Report(status="reset", text="The run was reset, so this call may have run before.")
        elif tool is None:
            report = Report(status="not_started", text="Not run: this tool is no longer available.")
        elif objection := _objection(tool, task):
            report = Report(status="refused", text=f"Not run: {objection}")
        else:
            with heartbeats():
                report = await _run(tool, task, reset)
        report.reset = reset
        return report

    @activity.defn(name=names.RECONCILE)
    async def reconcile(self, task: ToolTask) -> Finding:
        tool = self._registry.tool(task.scope.agent, task.tool)
        if tool is None or tool.declaration.reconcile is None:
            return Finding(status="unknown", text="The tool no longer has a `reconcile`.")
        try:
            with heartbeats():
                args = values.rebuild(tool, task.args)
                found = await call_hook(
                    tool.declaration.reconcile, args, _context(task), task.timeout.total_seconds()
                )
        except Exception as error:
            activity.logger.exception("`reconcile` failed on call %s", task.call_id)
            return Finding(status="unknown", text=fault_of(error))
        if found is NOT_HAPPENED:
            return Finding(status="not_happened")
        if found is None or found is False:  # False surely does not mean "it happened, and gave False"
            return Finding(status="unknown", text=f"`reconcile` returned {found}.")
        return Finding(status="happened", text=values.render(found, task.max_result_chars))


def _objection(tool: AnyTool, task: ToolTask) -> str | None:
    """The plan was made under a declaration that a deploy may since have changed."""
    if tool.declaration.gate and (task.grant is None or task.grant.args_digest != digest(task.args)):
        return "this call needs an approval and has none. Call it again to ask for one."
    if tool.declaration.policy.effect != task.effect or (tool.declaration.key is None) != (task.key is None):
        return "the tool's declaration has changed. Call it again."
    if task.not_after and datetime.now(UTC) >= task.not_after:
        return "its idempotency key is too old to protect a retry."
    return None


def _context(task: ToolTask) -> ToolContext:
    approved_by = tuple(task.grant.by) if task.grant else ()
    return context_for(task.scope, task.call_id, task.key, attempt=task.attempt, approved_by=approved_by)


async def _run(tool: AnyTool, task: ToolTask, reset: str | None) -> Report:
    try:
        positional, named = tool.declaration.parameters.bind(values.rebuild(tool, task.args), _context(task))
    except Exception as error:
        return Report(status="refused", text=f"Not run: {message_of(error)} Call it again.")
    is_read, seconds = task.effect == "read", task.timeout.total_seconds()
    if not is_read:
        # A worker that was frozen can wake holding an attempt that the run has long given up.
        seconds = min(
            seconds, (activity.info().started_time + task.timeout - datetime.now(UTC)).total_seconds()
        )
        if seconds <= 0:
            detail = "Its timeout had passed before it began. If this repeats, check the worker's clock."
            return Report(status="not_started", text="Not run: it could not start in time.", detail=detail)
    try:
        result = await call(
            partial(tool.declaration.fn, *positional, **named), seconds, interruptible=is_read
        )
    except Exception as error:
        if isinstance(error, ToolError) or (is_read and isinstance(error, ValueError | LookupError)):
            return Report(status="refused", text=values.render(message_of(error), task.max_result_chars))
        what = message_of(error) if isinstance(error, TimedOut) else f"It failed with {type(error).__name__}."
        report = Report(
            status="unknown", text=f"{what} Try later, or do without it.", detail=fault_of(error), reset=reset
        )
        # Raised, so that the Temporal UI shows a failure with its traceback.
        raise ApplicationError(fault_of(error), report, type=Report.__name__) from error
    return Report(status="ok", text=values.render(result, task.max_result_chars))
