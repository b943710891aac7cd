"""A handle on one run."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from temporalio.client import Client, WorkflowFailureError
from temporalio.exceptions import ApplicationError, CancelledError, TerminatedError

from toolbridge.activities.tools.pauses import PauseReader
from toolbridge.errors import RunFailed
from toolbridge.records.base import Arguments
from toolbridge.records.decisions import Verdict
from toolbridge.records.events import Event
from toolbridge.records.pauses import is_held
from toolbridge.records.runs import Result
from toolbridge.records.status import FollowUp, Preview, Progress, Status
from toolbridge.records.text import compact_json
from toolbridge.settings import Settings, load_settings
from toolbridge.workflows.run.workflow import AgentRun

from . import decisions, undoing
from .availability import explained, through_outages
from .follow_up import follow_up
from .ownership import Ownership
from .reading.events import latest_page_start, live_events, termination_text
from .reading.execution import Execution
from .reading.status import status_of
from .reading.watch import snapshot, warning_of_stalls


class Run:
    def __init__(self, temporal: Client, id: str, settings: Settings | None = None) -> None:
        self.id = id
        self._temporal, self._settings = temporal, settings or load_settings()
        self._ownership = Ownership()
        self._decided_in: dict[str | None, str] = {}
        """The child that each decision went to, if it went to one."""
        self.handle = temporal.get_workflow_handle(id, result_type=Result)

    async def result(self) -> Result:
        """Wait for the end. Raises `RunFailed` if the run failed, was cancelled or was terminated."""
        async with self._reached():
            try:
                with warning_of_stalls(self._temporal, self.id, "Run"):
                    result: Result = await through_outages(self._temporal, self.handle.result)
            except WorkflowFailureError as error:
                raise await self._failure(error) from None
            if result.calls_omitted:
                return await self._record((await snapshot(self._temporal, self.id)).execution, result)
            return result

    async def status(self) -> Status:
        async with self._reached():
            status = await status_of(await snapshot(self._temporal, self.id))
            if status.requests:
                active = (await PauseReader(self._temporal, self._settings).read()).active
                status.pauses = [p for p in active if any(is_held(asked, [p]) for asked in status.requests)]
            return status

    async def events(self, start: int = 0, *, follow: bool = True) -> AsyncIterator[Event]:
        """The run's events from the event numbered `start`; with `follow`, live until the run ends."""
        async with self._reached():
            async for event in live_events(self._temporal, self.id, start, follow=follow):
                yield event

    async def latest_page_start(self) -> int:
        """A `start` for `events` that gives the latest ones, and costs the same however long the run is."""
        async with self._reached():
            return await latest_page_start(await snapshot(self._temporal, self.id))

    async def cancel(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Start nothing new. An effect in flight is waited for; a call in doubt must still be resolved."""
        async with self._reached():
            if not (seen := await snapshot(self._temporal, self.id)).ended:
                await decisions.cancel(seen, by, reason)

    async def preview(self, request_id: str, *, args: Arguments) -> Preview:
        """What the request would say with these arguments, and its quorum. It changes nothing."""
        async with self._reached():
            seen = await decisions.run_that_asked(self._temporal, self.id, request_id)
            return await decisions.preview(seen, request_id, args, self._settings)

    async def approve(
        self,
        request_id: str,
        *,
        by: str,
        groups: Sequence[str] | None = None,
        args: Arguments | None = None,
        seen: str | None = None,
    ) -> Verdict:
        """With `args`, approve those values in place of the model's; with `seen`, only as previewed.

        You vouch for `by` and `groups`, so take them from your own sign-on.
        """
        return await self._decide(request_id, "approve", by=by, groups=groups, args=args, seen=seen)

    async def deny(
        self, request_id: str, *, by: str, groups: Sequence[str] | None = None, reason: str | None = None
    ) -> Verdict:
        """The model reads the reason."""
        return await self._decide(request_id, "deny", by=by, groups=groups, reason=reason)

    async def resolve(
        self,
        request_id: str,
        *,
        by: str,
        groups: Sequence[str] | None = None,
        happened: bool,
        result: Any = None,
    ) -> Verdict:
        """Say whether a call in doubt happened. If so, the model reads `result`; if not, it runs again."""
        text = result if result is None or isinstance(result, str) else compact_json(result)
        return await self._decide(request_id, "resolve", by=by, groups=groups, happened=happened, result=text)

    async def complete(
        self,
        call_id: str,
        *,
        result: Any = None,
        error: str | None = None,
        by: str | None = None,
        attempt: int | None = None,
    ) -> Verdict:
        """End the wait of a call whose tool returned `Pending`. `error` says that nothing happened.

        `attempt` is the `ctx.attempt` that this is about. Without it, an `error` that could be about an
        earlier attempt is refused.
        """
        completion = decisions.completion_of(call_id, result, error, by, attempt)
        async with self._reached():
            seen = await decisions.run_that_waits(await snapshot(self._temporal, self.id), completion.call_id)
            return await decisions.complete(seen, completion)

    async def undo(self, call_id: str, *, by: str, reason: str, groups: Sequence[str] | None = None) -> "Run":
        """Take back a call or a whole saga, even of a run that has closed. It gives the run that does that.

        Whoever may decide the call may undo it. You vouch for `by` and `groups`.
        """
        async with self._reached():
            id = await undoing.undo(
                self._temporal,
                self._settings,
                self.id,
                call_id,
                by=by,
                reason=reason,
                groups=groups,
            )
        return Run(self._temporal, id, self._settings)

    async def follow_up(self, decision_id: str) -> FollowUp:
        """What has come so far of the decision with this `verdict.decision.id`, and of its call."""
        async with self._reached():
            return await follow_up(
                await snapshot(self._temporal, self._decided_in.get(decision_id, self.id)), decision_id
            )

    @asynccontextmanager
    async def _reached(self) -> AsyncIterator[None]:
        """Every method that reads or changes the run does so in this block."""
        with explained(self._temporal, self.id):
            if not self._ownership.is_settled:
                await self._ownership.require(await snapshot(self._temporal, self.id))
            yield

    async def _decide(self, request_id: str, action: str, **fields: object) -> Verdict:
        decision = decisions.decision_of(request_id=request_id, action=action, **fields)
        async with self._reached():
            seen = await decisions.run_that_asked(self._temporal, self.id, decision.request_id)
            if seen.id != self.id:
                self._decided_in[decision.id] = seen.id
            return await decisions.decide(seen, decision, self._settings)

    async def _failure(self, error: WorkflowFailureError) -> RunFailed:
        cause = error.cause
        if isinstance(cause, CancelledError):
            text = "The run was cancelled."
        elif isinstance(cause, TerminatedError):
            text = termination_text(cause.message)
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
    ordered = sorted(calls.values(), key=lambda call: call.place)
    whole = not events or events[0].kind == "message"  # else the start is past the namespace's retention
    errors = sum(call.is_error for call in ordered) if whole else result.errors
    return result.model_copy(update={"calls": ordered, "errors": errors, "calls_omitted": not whole})
