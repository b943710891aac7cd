"""How workflows run activities: their timeouts and retries, and what a failure says."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, TimeoutError, TimeoutType

from toolbridge.records import names

HEARTBEAT_TIMEOUT = timedelta(seconds=5)
GRACE = timedelta(seconds=10)
"""Activities time themselves out and say why; Temporal's own timeout is this much later."""

# A frozen worker's open polls can take an attempt and lose it, for up to a minute. Ten attempts last longer.
# A hook that itself fails is given up sooner, by its activity.
HOOK_RETRIES = RetryPolicy(maximum_attempts=10, maximum_interval=timedelta(seconds=8))

LOCK_RETRIES = RetryPolicy(maximum_attempts=30, maximum_interval=timedelta(seconds=15))


class MessageFailed(ApplicationError):
    """One user message can get no answer. That fails a run, and leaves a chat open."""


def unclaimed(error: ActivityError) -> bool:
    """No worker took the activity from its queue in time."""
    return isinstance(error.cause, TimeoutError) and error.cause.type is TimeoutType.SCHEDULE_TO_START


def lacked_key(error: ActivityError) -> bool:
    """Its worker could not decrypt the activity's input."""
    cause = error.cause
    inner = cause.cause if isinstance(cause, ApplicationError) and cause.type is None else None
    return isinstance(inner, ApplicationError) and inner.type == names.MISSING_KEY


def cancelled(error: ActivityError) -> bool:
    return isinstance(error.cause, CancelledError)


def not_found(error: ActivityError) -> bool:
    return isinstance(error.cause, ApplicationError) and error.cause.type == "NotFoundError"


def never_began(error: ActivityError) -> bool:
    """Proof, from Temporal or in its SDK's own words, that none of the activity's code ran."""
    cause = error.cause
    if isinstance(cause, ApplicationError):
        unregistered = (
            f"Activity function {error.activity_type} for workflow {workflow.info().workflow_id} is not"
        )
        return cause.message.startswith(unregistered if not_found(error) else "Failed decoding arguments")
    # An activity that was paused and queued again has its earlier failure as the cause of this one.
    return not error.started_event_id and not (cause and cause.__cause__)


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


def abandon(activity: "asyncio.Future[Any]") -> None:
    activity.cancel()
    ignore_outcome(activity)


def ignore_outcome(activity: "asyncio.Future[Any]") -> None:
    """Otherwise asyncio logs a failure that nobody has read."""
    activity.add_done_callback(lambda done: done.cancelled() or done.exception())


class Cancellation:
    """Turns a workflow's cancellation into a flag, so that no await is cut off with work in flight."""

    heard = False

    async def wait(self, ready: Callable[[], bool], timeout: timedelta | None = None) -> bool:
        """Wait until `ready()`. True if the cancellation ended the wait."""
        try:
            await workflow.wait_condition(ready, timeout=timeout)
        except asyncio.CancelledError:
            if self.heard or workflow.cancellation_reason() is None:
                raise  # the worker is dropping the workflow from its cache
            self.heard = True
            return True
        return False
