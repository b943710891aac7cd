"""Runs the activities and timers that a turn's calls are waiting on, and feeds back what they give."""

import asyncio
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from toolbridge.records import names
from toolbridge.records.decisions import Request
from toolbridge.records.state import Stage
from toolbridge.temporal.labels import label
from toolbridge.workflows import priorities
from toolbridge.workflows.archiving import Archiver
from toolbridge.workflows.failures import HEARTBEAT_TIMEOUT, never_began, unclaimed
from toolbridge.workflows.journal import Journal
from toolbridge.workflows.waiting import Waiter, abandon

from .approval import next_escalation
from .batch import Calls
from .executors import EXECUTORS, HOOK_RETRIES, Executor, title
from .machine import CallMachine
from .rulings import BEGAN

_ALARMS = {
    Stage.AWAITING_APPROVAL: "Approval expires",
    Stage.READY: "Retry",
    Stage.AWAITING_CALLBACK: "The wait for a callback ends",
    Stage.SETTLING: "Check again",
    Stage.WAITING_OUT: "The lost attempt can no longer land",
}
_LONGEST_QUEUE_TIMEOUT = timedelta(days=1)


@dataclass
class _Work:
    stage: Stage
    executor: Executor
    activity: "asyncio.Future[Any]"
    recalled: bool = False
    unclaimed: ActivityError | None = None
    """Set while `activity` is the question whether any worker serves the queue."""


class CallDriver:
    """Keeps one executor at work for each call whose stage has one."""

    def __init__(self, journal: Journal, calls: Calls, waiter: Waiter, archiver: Archiver) -> None:
        self._journal, self._calls, self._waiter, self._archiver = journal, calls, waiter, archiver
        self._working: dict[str, _Work] = {}
        self._announced = set(map(_round_of, calls.requests))
        self._announcements: list[asyncio.Future[Any]] = []

    @property
    def idle(self) -> bool:
        """No activity is outstanding, so the run's state is all in `State`."""
        announced = all(sent.done() for sent in self._announcements)
        return announced and not (self._working or self._archiver.starting)

    @property
    def finished(self) -> bool:
        return self._calls.finished and not self._archiver.starting

    def advance(self) -> None:
        """Take in what has finished, move the calls on, and start what they need next."""
        self._waiter.resets.look()
        for machine in self._calls.machines:
            if (work := self._working.get(machine.record.id)) and work.activity.done():
                self._take_in(machine, work)
        self._calls.advance()
        for machine in self._calls.machines:
            self._keep_working(machine)
        self._announce()
        self._archiver.take_ended()

    async def wait(self) -> None:
        alarms: dict[datetime, str] = {}
        for call in self._journal.state.calls:
            if call.wake_at:
                alarms[call.wake_at] = f"{_ALARMS[call.stage]}: {title(call)}"
            if escalates_at := next_escalation(call):
                alarms[escalates_at] = f"Escalate: {title(call)}"
        if (deadline := self._journal.exchange.deadline) and not self._journal.halt:
            alarms[deadline] = "Deadline"
        outstanding = [work.activity for work in self._working.values()] + self._archiver.starting
        signalled = self._waiter.next_signal()
        await self._waiter.until(lambda: signalled() or any(a.done() for a in outstanding), alarms)

    def _keep_working(self, machine: CallMachine) -> None:
        call, work = machine.call, self._working.get(machine.record.id)
        if work and work.stage is not call.stage:  # a halt or a late report has made it pointless
            abandon(self._working.pop(machine.record.id).activity)
            work = None
        if work is None:
            if call.stage in EXECUTORS:
                executor = EXECUTORS[call.stage](self._journal, call)
                self._working[machine.record.id] = _Work(call.stage, executor, executor.start())
        elif call.stage in (Stage.RUNNING, Stage.DELEGATED) and not (work.recalled or work.unclaimed):
            late = call.late
            done_before = late and late.report.status in BEGAN and late.attempt <= len(call.record.attempts)
            if self._journal.halt or done_before or (call.completion and call.wait):
                # This takes an attempt off its queue, or cancels a child. An effect that has started goes on.
                work.recalled = True
                work.activity.cancel()

    def _take_in(self, machine: CallMachine, work: _Work) -> None:
        if work.unclaimed and not work.activity.exception() and work.activity.result():
            # A longer wait each time, since going back on the queue means going to its end.
            work.executor.queue_timeout = min(2 * work.executor.queue_timeout, _LONGEST_QUEUE_TIMEOUT)
            work.unclaimed, work.recalled, work.activity = None, False, work.executor.start()
            return
        try:
            given = work.executor.failed(work.unclaimed) if work.unclaimed else work.activity.result()
        except ActivityError as error:
            if unclaimed(error) and never_began(error) and self._journal.patched("busy-queue"):
                work.unclaimed, work.activity = error, _ask_if_served(work.executor.queue)
                return
            given = work.executor.failed(error)
        del self._working[machine.record.id]
        machine.on(given)

    def _announce(self) -> None:
        """Start `on_request` for each new request and escalation. Nothing waits for it."""
        self._announcements = [sent for sent in self._announcements if not sent.done()]
        for request in self._calls.requests:
            if self._journal.exchange.settings.notifies and _round_of(request) not in self._announced:
                self._announced.add(_round_of(request))
                sent = workflow.start_activity(
                    names.NOTIFY,
                    request,
                    activity_id=f"{request.call_id}-notify-{_round_of(request)}",
                    summary=label(f"Tell people: {request.preview}"),
                    task_queue=self._journal.exchange.settings.calls_queue,
                    priority=priorities.CALL,
                    start_to_close_timeout=timedelta(seconds=30),
                    heartbeat_timeout=HEARTBEAT_TIMEOUT,
                    retry_policy=HOOK_RETRIES,
                )
                sent.add_done_callback(lambda done: done.cancelled() or done.exception())
                self._announcements.append(sent)


def _round_of(request: Request) -> str:
    return f"{request.id}-{len(request.escalations)}" if request.escalations else request.id


def _ask_if_served(queue: str | None) -> "asyncio.Future[Any]":
    return workflow.start_local_activity(
        names.IS_SERVED,
        queue or workflow.info().task_queue,
        result_type=bool,
        summary="Are the queue's workers busy, or absent?",
        start_to_close_timeout=timedelta(seconds=20),
        retry_policy=RetryPolicy(maximum_attempts=5),
    )
