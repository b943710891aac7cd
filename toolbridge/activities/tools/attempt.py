"""One attempt at a call."""

import asyncio
import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, WorkflowQueryFailedError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from toolbridge.activities.runtime import user_code
from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.hooks import WITHHELD, guarded_result
from toolbridge.activities.runtime.long_texts import shortened
from toolbridge.activities.runtime.registry import Registry
from toolbridge.activities.runtime.tool_files import text_and_files
from toolbridge.activities.runtime.user_code import TimedOut, fault_of, message_of
from toolbridge.records.calls import RAISED
from toolbridge.records.tasks import Report, ToolTask
from toolbridge.tools import values
from toolbridge.tools.context import Pending, ToolContext, ToolError
from toolbridge.tools.tool import AnyTool
from toolbridge.workflows.activities import HEARTBEAT_TIMEOUT

from . import preflight
from .late_results import Delivery
from .pauses import PauseReader

_BEGINS_WITHIN = HEARTBEAT_TIMEOUT - timedelta(seconds=1)
_SAVING_SECONDS = 600


class _HeldTooLong(Exception):
    """The run may have given the attempt up, so it must not begin."""


class ToolActivities:
    def __init__(self, registry: Registry, delivery: Delivery, pauses: PauseReader) -> None:
        self._registry, self._delivery, self._pauses = registry, delivery, pauses

    def named(self, tool_name: str) -> Callable[..., Any]:
        """An activity of the tool's own name, which is what the Temporal UI shows."""

        @activity.defn(name=tool_name)
        async def attempt(task: ToolTask) -> Report:
            with heartbeats():
                return await self._attempt(task)

        return attempt

    async def _attempt(self, task: ToolTask) -> Report:
        if report := preflight.repetition(task):
            return report
        tool = self._registry.tool(task.scope.agent, task.tool)
        if tool is None:
            return Report(status="not_started", text="Not run: this tool is no longer available.")
        try:
            contexts = await Contexts.of_call(self._registry, task, tool)
            if report := await preflight.refusal(tool, task, contexts, self._pauses):
                return report
            ctx = contexts.for_attempt(task)
            bound = _bound(tool, task, ctx)
            limit = None if task.effect == "read" else await _last_moment_to_begin(task)
        except (_HeldTooLong, asyncio.CancelledError):
            return _not_in_time()
        except (RPCError, WorkflowQueryFailedError):
            why = "Temporal, or a run that it had to ask, did not answer."
            return Report(status="not_started", text=f"Not run: {why}", detail=why, postponed=True)
        except Exception as error:
            return Report(status="refused", text=f"Not run: {message_of(error)} Call it again.")
        try:
            if limit is None:
                report = await self._returned(task, await user_code.call(bound, task.timeout.total_seconds()))
            else:
                report = await self._effect(task, ctx, bound, limit)
        except Exception as error:
            try:
                report = _raised(task, error)
            except ApplicationError as failure:
                failure.details[0].untrusted = tool.declaration.untrusted or None
                await self._guard_failure(failure, task, ctx)
                raise
        return await self._fit_to_store(report, task, ctx)

    async def _guard_failure(self, failure: ApplicationError, task: ToolTask, ctx: ToolContext) -> None:
        """Reviewers read an exception's message. If the guard changes it, the original is not passed on."""
        guard, (report,) = self._registry.agents[task.scope.agent].guard.result, failure.details
        report.detail, _ = await guarded_result(guard, failure.message, ctx)
        if report.detail != failure.message:
            raise ApplicationError(
                report.detail, report, type=failure.type, non_retryable=failure.non_retryable
            ) from None

    async def _fit_to_store(self, report: Report, task: ToolTask, ctx: ToolContext) -> Report:
        """The guard sees the whole text, since a cut could halve the very thing that it looks for."""
        if report.status != "not_started" and not (task.agent or task.steps):
            guard = self._registry.agents[task.scope.agent].guard.result
            text, report.blocked = await guarded_result(guard, report.text, ctx)
            # The effect may have happened, so a cancellation must not cost its report.
            saving = asyncio.create_task(shortened(self._registry.store(task.scope), task, text))
            report.text, report.whole = await user_code.outcome(saving, _SAVING_SECONDS, interruptible=False)
            report.files = None if text == WITHHELD else report.files
            report.untrusted = self._registry.is_untrusted(task)
        return report

    async def _eventual_report(
        self, task: ToolTask, ctx: ToolContext, running: "asyncio.Task[Any]"
    ) -> Report | None:
        with suppress(ApplicationError):
            try:
                report = await self._returned(task, await running)
            except Exception as error:
                report = _raised(task, error)
            return await self._fit_to_store(report, task, ctx)
        return None

    async def _effect(
        self, task: ToolTask, ctx: ToolContext, bound: Callable[[], Any], limit: float
    ) -> Report:
        def check() -> None:
            if time.monotonic() > limit:
                raise _HeldTooLong

        running = user_code.start(bound, check)
        try:
            result = await user_code.outcome(running, _seconds_left(task), interruptible=False)
        except TimedOut:
            if inspect.iscoroutinefunction(bound):
                running.cancel()
            else:  # a thread cannot be stopped, and may yet tell us how it went
                self._delivery.when_known(task, self._eventual_report(task, ctx, running))
            raise
        reporting = asyncio.create_task(self._returned(task, result))  # saving files must not be cancelled
        report: Report = await user_code.outcome(reporting, _SAVING_SECONDS, interruptible=False)
        return report

    async def _returned(self, task: ToolTask, result: object) -> Report:
        if inspect.isgenerator(result) or inspect.isasyncgen(result):  # a wrapper around it may have acted
            raise TypeError("The tool returned a generator, whose body has not run. Return its result")
        if task.effect == "read" and values.is_binary(result):
            return Report(status="refused", text="It returned binary data, which a model cannot be shown.")
        if isinstance(result, Pending):
            return Report(status="pending", text=values.render(result.note), wait=result.timeout)
        text, files = await text_and_files(self._registry.store(task.scope), result)
        return Report(
            status="ok",
            text=text,
            files=files or None,
            raw=values.stored(result) if task.keeps_result else None,
        )


def _bound(tool: AnyTool, task: ToolTask, ctx: ToolContext) -> Callable[[], Any]:
    declared = tool.declaration
    if declared.undoes:
        result = values.restored(declared.undoes, task.undoing.result if task.undoing else None)
        return partial(declared.fn, values.rebuild(tool, task.args), result, ctx)
    positional, named = declared.parameters.bind(values.rebuild(tool, task.args), ctx)
    return partial(declared.fn, *positional, **named)


def _seconds_left(task: ToolTask) -> float:
    return (activity.info().started_time + task.timeout - datetime.now(UTC)).total_seconds()


async def _last_moment_to_begin(task: ToolTask) -> float:
    """A busy or frozen worker can hold an attempt that the run has given up, so Temporal is asked first."""
    asked_at = time.monotonic()
    try:
        handle = activity.client().get_async_activity_handle(task_token=activity.info().task_token)
        await handle.heartbeat(rpc_timeout=_BEGINS_WITHIN)
    except (RPCError, AsyncActivityCancelledError):
        raise _HeldTooLong from None
    return min(asked_at + _BEGINS_WITHIN.total_seconds(), time.monotonic() + _seconds_left(task))


def _not_in_time() -> Report:
    detail = "It was withdrawn, or held too long, before it began. If this repeats, check the worker's clock."
    return Report(status="not_started", text="Not run: it could not start in time.", detail=detail)


def _raised(task: ToolTask, error: Exception) -> Report:
    """The report, if the attempt surely did nothing. Else it raises, for a traceback in the Temporal UI."""
    if isinstance(error, _HeldTooLong):
        return _not_in_time()
    is_read = task.effect == "read"
    if isinstance(error, ToolError):
        return Report(status="refused", text=message_of(error))
    if is_read and isinstance(error, ValueError | LookupError):
        return Report(status="refused", text=message_of(error), detail=f"{RAISED}{type(error).__name__}.")
    timed_out = isinstance(error, TimedOut)
    what = message_of(error) if timed_out else f"It failed with {type(error).__name__}."
    report = Report(
        status="unknown",
        text=f"{what} Try later, or do without it.",
        detail=fault_of(error),
        tool_ended=not timed_out or None,
    )
    raise ApplicationError(
        fault_of(error), report, type=Report.__name__, non_retryable=not is_read
    ) from error
