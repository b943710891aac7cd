"""Runs the activities and timers that a turn's calls are waiting on, and feeds back what they give."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from toolbridge.records import names
from toolbridge.records.callbacks import Completion
from toolbridge.records.children import SubagentUpdate
from toolbridge.records.decisions import Decision, Request
from toolbridge.records.messages import ToolResult
from toolbridge.records.people import Void
from toolbridge.records.tasks import AgentSettings, LateReport
from toolbridge.records.turns import Turn
from toolbridge.temporal.labels import label
from toolbridge.temporal.priorities import CALL_PRIORITY
from toolbridge.workflows import activities
from toolbridge.workflows.run.journal import Journal
from toolbridge.workflows.run.parent import ParentLink
from toolbridge.workflows.run.visibility import Visibility
from toolbridge.workflows.run.waiting import Waiter

from . import recording, subagents
from .machine import CallMachine
from .requests import next_escalation
from .stages import Executor, Stage
from .turn import Calls

_LONGEST_QUEUE_TIMEOUT = timedelta(days=1)
Read = Callable[[Any], Any]
"""Gives a signal's payload as the record type that it is passed."""


@dataclass
class Work:
    move: int
    """The call's move that asked for it."""
    executor: Executor
    activity: "asyncio.Future[Any]"
    recalled: bool = False
    unclaimed: ActivityError | None = None
    """Set while `activity` is the question whether any worker serves the queue."""


class CallDriver:
    """Keeps one executor at work for each call whose stage has one."""

    def __init__(self, journal: Journal, waiter: Waiter, visibility: Visibility) -> None:
        self._journal, self._waiter, self._visibility = journal, waiter, visibility
        self.calls = Calls(journal, journal.state.calls)
        self.working: dict[str, Work] = {}
        self.first: list[asyncio.Future[Any]] = []
        """Work that must end before any call moves."""
        self.archiving: list[asyncio.Future[Any]] = []
        """Records on their way to the archive, which the turn waits for."""
        self._parent = ParentLink(journal)
        self._archived = {call.record.id for call in journal.state.calls if call.stage is Stage.DONE}
        self._announced = set(map(round_of, self.calls.requests))
        self._announcements: list[asyncio.Future[Any]] = []

    @property
    def _under_way(self) -> "list[asyncio.Future[Any]]":
        """All but the calls' own work."""
        futures = (*self.first, *self.archiving, *self._announcements, *self._parent.sending)
        return [future for future in futures if not future.done()]

    @property
    def idle(self) -> bool:
        """Nothing is outstanding, so the run's state is all in `State`."""
        return not (self.working or self._under_way)

    @property
    def finished(self) -> bool:
        return self.calls.finished and all(future.done() for future in self.archiving)

    def open(self, turn: Turn) -> None:
        self.calls.open(turn)

    def close(self) -> list[ToolResult]:
        self._archived.clear()
        return self.calls.close()

    def signal(self, name: str, read: Read) -> bool:
        """False if the signal is not one for calls."""
        if name == names.DECIDE:
            self.calls.decide(read(Decision))
        elif name == names.VOID:
            self.calls.void(read(Void))
        elif name == names.COMPLETE:
            self.calls.complete(read(Completion))
        elif name == names.LATE:
            self.calls.report_late(read(LateReport))
        elif name == names.CHILD:
            self.calls.hear(read(SubagentUpdate))
        elif name == names.RESUMED:
            self.calls.resume()
        else:
            return False
        return True

    def advance(self) -> None:
        """Take in what has finished, move the calls on, and start what they need next."""
        if not all(future.done() for future in self.first):
            return
        self._waiter.resets.look()
        for machine in self.calls.machines:
            work = self.working.get(machine.record.id)
            if work and work.move == machine.moves and work.activity.done():
                self._take_in(machine, work)
        self.calls.advance()
        self._keep_working()
        self._announce()
        self._archive_ended()
        below = any(
            told.requests or told.waits or told.more for told in subagents.updates_of(self.calls.states)
        )
        self._visibility.waiting_for(self.calls.requests, self.calls.waits, subagent=below)
        if self._journal.state.parent:
            spend = subagents.spent_so_far(self._journal, self.calls.states)
            self._parent.tell(self.calls.awaited_in_tree(), spend)

    async def wait(self) -> None:
        alarms: dict[datetime, str] = {}
        for call in self.calls.machines:
            if call.state.wake_at and not call.due:
                alarms[call.state.wake_at] = f"{call.rule.alarm}: {call.record.title}"
            if escalates_at := next_escalation(call):
                alarms[escalates_at] = f"Escalate: {call.record.title}"
        if (deadline := self._journal.exchange.deadline) and not self._journal.halt:
            alarms[deadline] = "Deadline"
        outstanding = [work.activity for work in self.working.values() if not work.activity.done()]
        outstanding += self._under_way
        signalled = self._waiter.next_signal()
        await self._waiter.until(lambda: signalled() or any(a.done() for a in outstanding), alarms)

    def _keep_working(self) -> None:
        busy: Counter[Stage] = Counter()
        for machine in self.calls.machines:
            if (work := self.working.get(machine.record.id)) is None:
                continue
            if work.move != machine.moves:  # a halt or some evidence has made it pointless
                activities.abandon(self.working.pop(machine.record.id).activity)
                continue
            busy[machine.stage] += 1
            if not (work.recalled or work.unclaimed) and work.executor.unwanted:
                work.recalled = True
                work.activity.cancel()
        for machine in self.calls.machines:
            rule = machine.rule
            if (
                rule.executor
                and machine.record.id not in self.working
                and busy[machine.stage] != rule.at_once
            ):
                busy[machine.stage] += 1
                executor = rule.executor(machine)
                self.working[machine.record.id] = Work(machine.moves, executor, executor.start())

    def _take_in(self, machine: CallMachine, work: Work) -> None:
        served = work.unclaimed and not work.activity.exception() and work.activity.result()
        if served and not work.executor.unwanted:
            # A longer wait each time, since going back on the queue means going to its end.
            work.executor.queue_timeout = min(2 * work.executor.queue_timeout, _LONGEST_QUEUE_TIMEOUT)
            work.unclaimed, work.recalled, work.activity = None, False, work.executor.start()
            return
        try:
            if work.unclaimed:
                given = work.executor.failed(work.unclaimed)
            else:
                given = work.executor.result_of(work.activity.result())
        except ActivityError as error:
            if activities.unclaimed(error) and activities.never_began(error):
                work.unclaimed, work.activity = error, ask_if_served(work.executor.queue)
                return
            given = work.executor.failed(error)
        del self.working[machine.record.id]
        machine.on(given)

    def _announce(self) -> None:
        """Start `on_request` for each new request and escalation. No call waits for it."""
        self._announcements = [sent for sent in self._announcements if not sent.done()]
        for request in self.calls.requests if self._journal.exchange.settings.notifies else ():
            if round_of(request) not in self._announced:
                self._announced.add(round_of(request))
                self._announcements.append(announce(self._journal.exchange.settings, request))

    def _archive_ended(self) -> None:
        self.archiving = [future for future in self.archiving if not future.done()]
        for machine in self.calls.machines:
            if machine.stage is Stage.DONE and machine.record.id not in self._archived:
                self._archived.add(machine.record.id)
                self.archiving += filter(None, [recording.hand_over_ended(machine)])


def round_of(request: Request) -> str:
    return f"{request.id}-{len(request.escalations)}" if request.escalations else request.id


def announce(settings: AgentSettings, request: Request) -> "asyncio.Future[Any]":
    sent = workflow.start_activity(
        names.NOTIFY,
        request,
        activity_id=f"{request.call_id}-notify-{round_of(request)}",
        summary=label(f"Tell people: {request.preview}"),
        task_queue=settings.calls_queue,
        priority=CALL_PRIORITY,
        start_to_close_timeout=timedelta(seconds=30),
        heartbeat_timeout=activities.HEARTBEAT_TIMEOUT,
        retry_policy=activities.HOOK_RETRIES,
    )
    activities.ignore_outcome(sent)
    return sent


def ask_if_served(queue: str | None) -> "asyncio.Future[Any]":
    return workflow.start_local_activity(
        names.IS_SERVED,
        queue or workflow.info().task_queue,
        result_type=bool,
        summary="Are the queue's workers busy, or absent?",
        start_to_close_timeout=timedelta(seconds=20),
        retry_policy=RetryPolicy(maximum_attempts=5),
    )
