"""The one way that workflow code waits."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from temporalio import workflow

from toolbridge.temporal.labels import label

from .calls.reset import ResetWatch
from .journal import Journal

_MOMENT = timedelta(milliseconds=10)


class Waiter:
    """Turns cancellation into `journal.cancelled`, so that no await is cut off with an effect in flight."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._signals = 0
        self.resets = ResetWatch(journal.state, self.wake)
        self._heard_cancel = False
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
        # A task's signals are handled before its cancellation, which continue-as-new would not carry.
        continuing = signalled() and workflow.info().is_continue_as_new_suggested()
        if continuing and not self._journal.cancelled and self._journal.patched("cancel-before-continuing"):
            pause = asyncio.create_task(workflow.sleep(_MOMENT, summary="Look for a cancellation"))
            await self._wait(pause.done)

    async def _wait(self, ready: Callable[[], bool]) -> None:
        try:
            await workflow.wait_condition(ready)
        except asyncio.CancelledError:
            if self._heard_cancel or workflow.cancellation_reason() is None:
                raise  # the worker is dropping the run from its cache
            self._heard_cancel = self._journal.cancelled = True

    async def finished(
        self, activity: "asyncio.Future[Any]", unless: Callable[[], bool] = lambda: False
    ) -> bool:
        """Wait for an activity that has no effects. Cancellation abandons it, and so does `unless`."""
        while not (activity.done() or self._journal.cancelled or unless()):
            await self.until(lambda: activity.done() or unless())
        if activity.done():
            return True
        abandon(activity)
        return False


def abandon(activity: "asyncio.Future[Any]") -> None:
    activity.cancel()
    activity.add_done_callback(lambda done: done.cancelled() or done.exception())
