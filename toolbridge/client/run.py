"""A handle on one run."""

import asyncio
import logging
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

from temporalio.client import Client, WorkflowFailureError
from temporalio.exceptions import ApplicationError, CancelledError, TerminatedError

from toolbridge.errors import RunFailed, ToolbridgeError
from toolbridge.records.base import Arguments
from toolbridge.records.decisions import OpenRequests, Verdict
from toolbridge.records.events import Event, LiveEvent
from toolbridge.records.runs import Progress, Result, Status
from toolbridge.records.text import compact_json
from toolbridge.workflows.run import AgentRun

from . import listing
from .deciding import decide
from .execution import Execution
from .rpc import explained
from .watch import STALL, snapshot, watch

logger = logging.getLogger("toolbridge")


class Run:
    def __init__(self, temporal: Client, id: str) -> None:
        self.id = id
        self._temporal = temporal
        self.handle = temporal.get_workflow_handle(id, result_type=Result)

    async def result(self) -> Result:
        """Wait for the end. Raises `RunFailed` if the run failed, was cancelled or was terminated."""
        with explained(self._temporal, self.id):
            warning = asyncio.create_task(self._warn_if_stalled())
            try:
                result: Result = await self.handle.result()
            except WorkflowFailureError as error:
                raise await self._failure(error) from None
            finally:
                warning.cancel()
            if result.calls_omitted:
                return await self._record((await snapshot(self._temporal, self.id)).execution, result)
            return result

    async def status(self) -> Status:
        with explained(self._temporal, self.id):
            seen = await snapshot(self._temporal, self.id)
            summary = await listing.summary(self._temporal, seen.description.raw_info)
            progress = await seen.execution.ask(AgentRun.progress) or Progress()
            waiting = None if seen.ended else await seen.execution.ask(AgentRun.requests)
        requests = (waiting or OpenRequests()).requests
        state = summary.state if seen.ended else "waiting" if requests else "running"
        now = {"state": state, "spend": progress.spend, "steps": progress.steps, "requests": requests}
        return Status.model_validate(dict(summary) | now)

    async def events(self, start: int = 0, *, follow: bool = True) -> AsyncIterator[Event]:
        """The run's story from the event numbered `start`; with `follow`, live until the run ends."""
        told: dict[str, object] = {}
        with explained(self._temporal, self.id):
            async for seen in watch(self._temporal, self.id):
                if seen.changed:
                    async for event in seen.execution.events(start):
                        start = (event.seq or 0) + 1
                        if event.kind == "turn":
                            told["step"] = event.step
                        yield event
                stall, text = seen.stall, await seen.live_text()
                if stall and stall != told.get("stall"):
                    yield LiveEvent(kind="stalled", at=datetime.now(UTC), text=stall)
                if text and text != told.get("text") and text.step != told.get("step"):
                    yield LiveEvent(kind="text", at=datetime.now(UTC), step=text.step, text=text.text)
                told |= {"stall": stall, "text": text}
                if not follow:
                    return

    async def cancel(self) -> None:
        """Start nothing new. An effect in flight is waited for; a call in doubt must still be resolved."""
        with explained(self._temporal, self.id):
            if not (await snapshot(self._temporal, self.id)).ended:
                await self.handle.cancel()

    async def approve(self, request_id: str, *, by: str, args: Arguments | None = None) -> Verdict:
        """With `args`, approve those values in place of the model's."""
        return await decide(
            self._temporal, self.id, request_id=request_id, action="approve", by=by, args=args
        )

    async def deny(self, request_id: str, *, by: str, reason: str | None = None) -> Verdict:
        """The model reads the reason."""
        return await decide(
            self._temporal, self.id, request_id=request_id, action="deny", by=by, reason=reason
        )

    async def resolve(self, request_id: str, *, by: str, happened: bool, result: Any = None) -> Verdict:
        """Say whether a call in doubt happened. If so, the model reads `result`; if not, it runs again."""
        text = result if result is None or isinstance(result, str) else compact_json(result)
        fields = {
            "request_id": request_id,
            "action": "resolve",
            "by": by,
            "happened": happened,
            "result": text,
        }
        return await decide(self._temporal, self.id, **fields)

    async def _warn_if_stalled(self) -> None:
        pause, told = STALL.total_seconds() + 0.5, None
        while True:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 60)
            try:
                with explained(self._temporal, self.id):
                    stall = (await snapshot(self._temporal, self.id)).stall
            except ToolbridgeError as error:
                stall = str(error)
            if stall and stall != told:
                logger.warning("Run %r is waiting. %s", self.id, stall)
            told = stall

    async def _failure(self, error: WorkflowFailureError) -> RunFailed:
        cause = error.cause
        if isinstance(cause, CancelledError):
            text = "The run was cancelled."
        elif isinstance(cause, TerminatedError):
            text = "The run was terminated. A call that was in flight may have happened."
        else:
            text = cause.message if isinstance(cause, ApplicationError) else str(cause)
        record = await self._record((await snapshot(self._temporal, self.id)).execution)
        return RunFailed(text, record, cancelled=isinstance(cause, CancelledError))

    async def _record(self, execution: Execution, result: Result | None = None) -> Result:
        """The record of the latest message, with all of its calls."""
        progress = await execution.ask(AgentRun.progress) or Progress()
        return with_calls(result or progress.record, [e async for e in execution.events(progress.asked_at)])


def with_calls(result: Result, events: list[Event]) -> Result:
    """Fill in a result's calls from the events since its message. They finish in any order."""
    calls = {event.call_id: event.call for event in events if event.call}
    ordered = sorted(calls.values(), key=lambda call: (call.step, int(call.id.split("-")[1])))
    whole = not events or events[0].kind == "message"  # else the start is past the namespace's retention
    errors = sum(call.is_error for call in ordered) if whole else result.errors
    return result.model_copy(update={"calls": ordered, "errors": errors, "calls_omitted": not whole})
