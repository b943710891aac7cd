"""The one way that workflow code waits."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from temporalio import workflow

from toolbridge.temporal.labels import label

from .journal import Journal


class Waiter:
    """Turns cancellation into `journal.cancelled`, so that no await is cut off with an effect in flight."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.signals = 0
        self._interrupted = False
        self._timers: dict[datetime, asyncio.Task[None]] = {}

    def next_signal(self) -> Callable[[], bool]:
        """A condition that holds once the run has had another signal."""
        seen = self.signals
        return lambda: self.signals != seen

    async def until(self, ready: Callable[[], bool], alarms: Mapping[datetime, str] | None = None) -> None:
        """Return when `ready()`, at the first alarm, or on cancellation. Alarms map times to labels."""
        alarms = alarms or {}
        # A timer outlives one wait, so that a flood of signals does not start and cancel it each time.
        for at in [at for at, timer in self._timers.items() if at not in alarms or timer.done()]:
            self._timers.pop(at).cancel()
        for at, text in alarms.items():
            if at not in self._timers:
                delay = max(at - workflow.now(), timedelta(milliseconds=10))
                self._timers[at] = asyncio.create_task(workflow.sleep(delay, summary=label(text)))
        try:
            await workflow.wait_condition(lambda: ready() or any(t.done() for t in self._timers.values()))
        except asyncio.CancelledError:
            if self._interrupted or workflow.cancellation_reason() is None:
                raise  # the worker is dropping the run from its cache
            self._interrupted = self._journal.cancelled = True

    async def finished(self, activity: "asyncio.Future[Any]") -> bool:
        """Wait for an activity that has no effects; cancellation abandons it."""
        while not (activity.done() or self._journal.cancelled):
            await self.until(activity.done)
        if activity.done():
            return True
        abandon(activity)
        return False


def abandon(activity: "asyncio.Future[Any]") -> None:
    activity.cancel()
    activity.add_done_callback(lambda done: done.cancelled() or done.exception())
