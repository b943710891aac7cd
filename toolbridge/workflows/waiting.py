"""The one way that workflow code waits."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError, TimeoutError, TimeoutType

from toolbridge.records import names
from toolbridge.records.text import visible

from .journal import Journal

HEARTBEAT_TIMEOUT = timedelta(seconds=5)
GRACE = timedelta(seconds=10)
"""Activities time themselves out and say why; Temporal's own timeout is this much later."""


class Waiter:
    """Turns cancellation into `journal.cancelled`, so that no await is cut off with an effect in flight."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._interrupted = False
        self._timers: dict[datetime, asyncio.Task[None]] = {}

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


def label(text: str) -> str:
    """One line within the 200 bytes that Temporal gives a summary."""
    encoded = visible(" ".join(text[:400].split())).encode()
    return encoded.decode() if len(encoded) <= 160 else encoded[:157].decode(errors="ignore") + "…"


def unclaimed(error: ActivityError) -> bool:
    """No worker took the activity from its queue, so it definitely did not run."""
    return isinstance(error.cause, TimeoutError) and error.cause.type is TimeoutType.SCHEDULE_TO_START


def lacked_key(error: ActivityError) -> bool:
    """Its worker could not decrypt the activity's input, so it definitely did not run."""
    cause = error.cause
    inner = cause.cause if isinstance(cause, ApplicationError) and cause.type is None else None
    return isinstance(inner, ApplicationError) and inner.type == names.MISSING_KEY


def why(error: ActivityError) -> str:
    cause = error.cause
    if lacked_key(error):
        return "Its worker lacks the run's key. Check TOOLBRIDGE_ENCRYPTION_KEYS there."
    if isinstance(cause, ApplicationError):
        return cause.message
    if unclaimed(error):
        return "No worker took it from its queue."
    if isinstance(cause, TimeoutError):
        return "Its worker stopped responding."
    return f"It was interrupted: {cause}."
