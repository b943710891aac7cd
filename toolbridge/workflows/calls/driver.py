"""Runs the activities and timers that a turn's calls are waiting on, and feeds back what they give."""

import asyncio
from datetime import datetime, timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError

from toolbridge.records import limits, names
from toolbridge.records.calls import Finding
from toolbridge.records.state import Stage
from toolbridge.records.tasks import Report, Review, ReviewTask, Scope, ToolTask
from toolbridge.records.text import clip, describe
from toolbridge.temporal.labels import label
from toolbridge.workflows.failures import GRACE, HEARTBEAT_TIMEOUT, lacked_key, unclaimed, why
from toolbridge.workflows.journal import Journal
from toolbridge.workflows.waiting import Waiter, abandon

from .batch import Calls
from .machine import KEY_LIFETIME, CallLife

_WORKING = (Stage.REVIEWING, Stage.REVIEWING_EDIT, Stage.RUNNING, Stage.RECONCILING)
_ALARMS = {Stage.AWAITING_APPROVAL: "Approval expires", Stage.READY: "Retry", Stage.SETTLING: "Check again"}
# A frozen worker's open polls swallow attempts for up to a minute, and these outlast that.
# A hook that itself fails is given up sooner, by its activity.
_HOOK_RETRIES = RetryPolicy(maximum_attempts=10, maximum_interval=timedelta(seconds=8))
_ONE_ATTEMPT = RetryPolicy(maximum_attempts=1)  # so that the workflow sees every outcome


class CallDriver:
    def __init__(self, journal: Journal, calls: Calls, waiter: Waiter, scope: Scope) -> None:
        self._journal, self._calls, self._waiter, self._scope = journal, calls, waiter, scope
        self._working: dict[str, tuple[Stage, asyncio.Future[Any]]] = {}
        self._recalled: set[str] = set()
        self._announced = {request.id for request in calls.requests}
        self._announcements: list[asyncio.Future[Any]] = []

    @property
    def idle(self) -> bool:
        """No activity is outstanding, so the run's state is all in `State`."""
        return not self._working and all(sent.done() for sent in self._announcements)

    def advance(self) -> None:
        """Take in what has finished, move the calls on, and start what they need next."""
        for life in self._calls.lives:
            stage, activity = self._working.get(life.record.id, (None, None))
            if activity and activity.done():
                del self._working[life.record.id]
                self._take_in(life, activity)
        self._calls.advance()
        for life in self._calls.lives:
            call_id = life.record.id
            stage, activity = self._working.get(call_id, (None, None))
            if activity is None:
                if life.call.stage in _WORKING:
                    self._working[call_id] = life.call.stage, self._start(life)
            elif stage is not life.call.stage:  # a review that a halt has made pointless
                abandon(self._working.pop(call_id)[1])
            elif stage is Stage.RUNNING and self._journal.halt and call_id not in self._recalled:
                # This takes an attempt off its queue. An effect that has started ignores it.
                self._recalled.add(call_id)
                activity.cancel()
        self._announce()

    async def wait(self) -> None:
        alarms: dict[datetime, str] = {}
        for life in self._calls.lives:
            if life.call.wake_at:
                alarms[life.call.wake_at] = f"{_ALARMS[life.call.stage]}: {self._title(life)}"
        if (deadline := self._journal.exchange.deadline) and not self._journal.halt:
            alarms[deadline] = "Deadline"
        outstanding = [activity for _, activity in self._working.values()]
        signalled = self._waiter.next_signal()
        await self._waiter.until(lambda: signalled() or any(a.done() for a in outstanding), alarms)

    def _title(self, life: CallLife) -> str:
        return f"Step {life.record.step} · {describe(life.record.tool, life.record.arguments)}"

    def _start(self, life: CallLife) -> "asyncio.Future[Any]":
        call, record, policy = life.call, life.record, life.policy
        about: dict[str, Any] = {
            "scope": self._scope,
            "call_id": record.id,
            "tool": record.tool,
            "key": call.key,
        }
        if call.stage in (Stage.REVIEWING, Stage.REVIEWING_EDIT):
            edit = call.undecided[0].args if call.undecided else None
            return workflow.start_activity(
                names.REVIEW,
                ReviewTask(**about, args=record.arguments if edit is None else edit, edited=edit is not None),
                result_type=Review,
                activity_id=f"{record.id}-review",
                summary=label(f"Review: {self._title(life)}"),
                start_to_close_timeout=policy.timeout + GRACE,
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_HOOK_RETRIES,
            )
        task = ToolTask(
            **about,
            args=record.arguments,
            effect=policy.effect,
            timeout=policy.timeout,
            attempt=len(record.attempts) + (call.stage is Stage.RUNNING),
            max_result_chars=min(
                policy.max_result_chars, limits.RESULT_CHARS_PER_TURN // len(self._calls.lives)
            ),
            grant=call.grant,
            not_after=call.first_try_at + KEY_LIFETIME if call.unknown_since and call.first_try_at else None,
            original_run_id=workflow.info().original_execution_run_id,
            reset=self._journal.state.reset,
            cleared_reset=call.cleared_reset,
        )
        options: dict[str, Any] = {
            "task_queue": policy.queue,
            "schedule_to_start_timeout": self._journal.exchange.settings.queue_timeout,
            "start_to_close_timeout": policy.timeout + GRACE,
            "heartbeat_timeout": HEARTBEAT_TIMEOUT,
        }
        if call.stage is Stage.RECONCILING:
            return workflow.start_activity(
                names.RECONCILE,
                task,
                result_type=Finding,
                activity_id=f"{record.id}-reconcile",
                summary=label(f"Did it happen? {self._title(life)}"),
                retry_policy=_HOOK_RETRIES,
                **options,
            )
        cancellation = workflow.ActivityCancellationType
        return workflow.start_activity(
            record.tool,
            task,
            result_type=Report,
            activity_id=record.id,
            summary=label(self._title(life)),
            retry_policy=_ONE_ATTEMPT,
            cancellation_type=(
                cancellation.TRY_CANCEL
                if policy.effect == "read"
                else cancellation.WAIT_CANCELLATION_COMPLETED
            ),
            **options,
        )

    def _take_in(self, life: CallLife, activity: "asyncio.Future[Any]") -> None:
        stage = life.call.stage
        try:
            answer = activity.result()
        except ActivityError as error:
            if stage is Stage.RUNNING and lacked_key(error):
                life.postponed(why(error))
                return
            if stage is Stage.RUNNING:
                answer = _report_of(life, error)
            elif stage is Stage.RECONCILING:
                answer = Finding(status="unknown", text=why(error))
            else:  # the gate fails closed
                answer = Review(status="refused", text="Not run: the call could not be prepared for review.")
                self._journal.add("notice", call_id=life.record.id, text=f"The review failed. {why(error)}")
        if stage is Stage.RUNNING:
            life.attempted(answer)
        elif stage is Stage.RECONCILING:
            life.reconciled(answer)
        elif stage is Stage.REVIEWING:
            life.reviewed(answer)
        else:
            self._calls.judge.edit_reviewed(life, answer)

    def _announce(self) -> None:
        """Start `on_request` for each new request. Nothing waits for it or reads its outcome."""
        self._announcements = [sent for sent in self._announcements if not sent.done()]
        for request in self._calls.requests:
            if self._journal.exchange.settings.notifies and request.id not in self._announced:
                self._announced.add(request.id)
                sent = workflow.start_activity(
                    names.NOTIFY,
                    request,
                    activity_id=f"{request.call_id}-notify-{request.id}",
                    summary=label(f"Tell people: {request.preview}"),
                    start_to_close_timeout=timedelta(seconds=30),
                    heartbeat_timeout=HEARTBEAT_TIMEOUT,
                    retry_policy=_HOOK_RETRIES,
                )
                sent.add_done_callback(lambda done: done.cancelled() or done.exception())
                self._announcements.append(sent)


def _report_of(life: CallLife, error: ActivityError) -> Report:
    cause = error.cause
    if unclaimed(error):
        queue = life.policy.queue or workflow.info().task_queue
        return Report(
            status="no_worker", text=f"Not run: no worker took it from the queue {queue!r} in time."
        )
    if isinstance(cause, CancelledError):
        return Report(status="not_started", text="Not run: the run is stopping.")
    if isinstance(cause, ApplicationError):
        # The SDK's own refusal of an activity type that it lacks; ours reports a tool's errors as `Report`.
        if cause.type == "NotFoundError":
            return Report(status="not_started", text="Not run: this tool is no longer available.")
        if cause.type == Report.__name__:
            return Report.model_validate(cause.details[0])
    return Report(status="unknown", text=clip(why(error), limits.NOTE_CHARS))
