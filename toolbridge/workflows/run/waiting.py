"""The one way that workflow code waits."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from temporalio import workflow

from toolbridge.temporal.labels import label
from toolbridge.workflows.activities import Cancellation, abandon
from toolbridge.workflows.compat import Change

from .facts import ResetWatch
from .journal import Journal

_MOMENT = timedelta(milliseconds=10)


class Waiter:
    """Turns cancellation into `journal.cancelled`, so that no await is cut off with an effect in flight."""

    def __init__(self, journal: Journal, before_waiting: Callable[[], None]) -> None:
        self._journal, self._before_waiting = journal, before_waiting
        self._signals = 0
        self.resets = ResetWatch(journal.state, self.wake)
        self._cancellation = Cancellation()
        self._timers: dict[datetime, asyncio.Task[None]] = {}

    def wake(self) -> None:
        self._signals += 1

    def next_signal(self) -> Callable[[], bool]:
        """A condition that holds once the run has had another signal."""
        seen = self._signals
        return lambda: self._signals != seen

    async def until(self, ready: Callable[[], bool], alarms: Mapping[datetime, str] | None = None) -> None:
        """Return when `ready()`, at the first alarm, or on cancellation. Alarms map times to labels."""
        alarms = alarms or {}
        # A timer outlives one wait, so that a flood of signals does not start and cancel it each time.
        for at in [at for at, timer in self._timers.items() if at not in alarms or timer.done()]:
            self._timers.pop(at).cancel()
        for at, text in alarms.items():
            if at not in self._timers:
                delay = max(at - workflow.now(), _MOMENT)
                self._timers[at] = asyncio.create_task(workflow.sleep(delay, summary=label(text)))
        signalled = self.next_signal()
        await self._wait(lambda: ready() or any(timer.done() for timer in self._timers.values()))
        if signalled() and (missed := self._could_miss()):
            pause = asyncio.create_task(workflow.sleep(_MOMENT, summary=f"Look for {missed}"))
            await self._wait(pause.done)

    def _could_miss(self) -> str | None:
        """The SDK runs a task's signals before it tells of anything else in that task."""
        journal = self._journal
        continuing = workflow.info().is_continue_as_new_suggested() and not journal.cancelled
        if continuing and journal.format.has(Change.CANCEL_BEFORE_CONTINUING):
            return "a cancellation"  # continue-as-new would not carry it
        if journal.state.reset_at and journal.format.is_current:
            return "another reset"  # only the first is told by a marker
        return None

    async def _wait(self, ready: Callable[[], bool]) -> None:
        self._before_waiting()
        cancelled = await self._cancellation.wait(ready)
        self._journal.cancelled |= cancelled
        self._journal.format.move_up_if_due()
        if cancelled and self._journal.format.has(Change.RESULTS_BEFORE_CANCEL):
            # A cancellation wakes the run before the results of the same task have reached their futures, and
            # cancelling such a future would lose its result. A condition is tried only once they all have.
            await workflow.wait_condition(lambda: True)

    async def wait_for(
        self, activity: "asyncio.Future[Any]", unless: Callable[[], bool] = lambda: False
    ) -> None:
        """Until it is done, the run is cancelled or `unless` holds."""
        while not (activity.done() or self._journal.cancelled or unless()):
            await self.until(lambda: activity.done() or unless())

    async def finished(self, activity: "asyncio.Future[Any]") -> bool:
        """Wait for an activity that has no effects. Cancellation abandons it."""
        await self.wait_for(activity)
        if activity.done():
            return True
        abandon(activity)
        return False
