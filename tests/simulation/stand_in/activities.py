"""An activity as the server sees it: attempts, timeouts, retries and cancellation."""

import time
import uuid

from temporalio.api.enums.v1 import RetryState, TimeoutType
from temporalio.api.failure.v1 import Failure
from temporalio.bridge.proto.activity_task import Start

from .clock import later
from .execution import NAMESPACE, timestamp

CANCELLED = Failure(message="Activity cancelled", canceled_failure_info={})


def seconds(duration):
    return duration.ToNanoseconds() / 1e9


class Activity:
    """A local one is treated as if it outlasted its workflow task, which a real one may."""

    def __init__(self, run, command, event_id, *, local=False):
        self.run, self.command, self.event_id, self.local = run, command, event_id, local
        self.key = (local, command.seq)
        self.queue = run.queue if local else command.task_queue or run.queue
        self.attempt, self.scheduled_at = 1, timestamp()
        self.token = self.process = None
        """Set while a worker has an attempt."""
        self.queued = self.cancel_requested = self.abandoned = False
        self._timers = {}
        run.activities[self.key] = self
        self._limit("SCHEDULE_TO_CLOSE", command.schedule_to_close_timeout)
        self._enqueue(self.scheduled_at)

    def _enqueue(self, at=None):
        self.queued, self.queued_at = True, at or timestamp()
        self._limit("SCHEDULE_TO_START", self.command.schedule_to_start_timeout)

    def _limit(self, kind, duration):
        self._clear(kind)
        if seconds(duration):
            self._timers[kind] = later(seconds(duration), self._time_out, kind)

    def _clear(self, *kinds):
        for kind in kinds:
            if timer := self._timers.pop(kind, None):
                timer.cancel()

    def hand_to(self, process):
        command = self.command
        self.queued, self.token, self.process = False, uuid.uuid4().bytes, process
        self._clear("SCHEDULE_TO_START")
        self._limit("START_TO_CLOSE", command.start_to_close_timeout)
        self.heartbeat()
        return Start(
            workflow_namespace=NAMESPACE,
            workflow_type=self.run.type,
            workflow_execution=self.run.name,
            activity_id=command.activity_id,
            activity_type=command.activity_type,
            header_fields=command.headers,
            input=command.arguments,
            scheduled_time=self.scheduled_at,
            current_attempt_scheduled_time=self.queued_at,
            started_time=timestamp(),
            attempt=self.attempt,
            start_to_close_timeout=command.start_to_close_timeout,
            heartbeat_timeout=None if self.local else command.heartbeat_timeout,
            is_local=self.local,
        )

    def heartbeat(self):
        if not self.local:
            self._limit("HEARTBEAT", self.command.heartbeat_timeout)

    def request_cancel(self):
        self.cancel_requested = True
        if self.token is None:
            self.cancelled()

    def complete(self, payload):
        self._end("completed", {"completed": {"result": payload}}, result={"payloads": [payload]})

    def cancelled(self):
        self._end("canceled", {"cancelled": {"failure": self.failure(CANCELLED)}})

    def fail(self, cause, *, kind="failed", retryable=True):
        policy, info = self.command.retry_policy, cause.application_failure_info
        final = info.non_retryable or info.type in policy.non_retryable_error_types or self.cancel_requested
        if final or not retryable or self.attempt == policy.maximum_attempts:
            self._end(kind, {"failed": {"failure": self.failure(cause)}})
            return
        first = seconds(policy.initial_interval) or 1
        pause = first * (policy.backoff_coefficient or 2) ** min(self.attempt - 1, 30)
        pause = seconds(info.next_retry_delay) or min(pause, seconds(policy.maximum_interval) or 100 * first)
        self._clear("START_TO_CLOSE", "HEARTBEAT")
        self.token, self.attempt = None, self.attempt + 1
        self._timers["RETRY"] = later(pause, self._enqueue)

    def _time_out(self, kind):
        if self.local and self.token and self.process.frozen:  # the next worker runs it from the start
            self.token = None
            self._enqueue()
            return
        info = {"timeout_type": TimeoutType.Value(f"TIMEOUT_TYPE_{kind}")}
        cause = Failure(message=f"activity {kind} timeout", timeout_failure_info=info)
        self.fail(cause, kind="timed_out", retryable=not kind.startswith("SCHEDULE"))

    def failure(self, cause):
        info = {
            "scheduled_event_id": self.event_id,
            "started_event_id": len(self.run.history) + 1 if self.token else 0,
            "activity_type": {"name": self.command.activity_type},
            "activity_id": self.command.activity_id,
            "retry_state": RetryState.RETRY_STATE_NON_RETRYABLE_FAILURE,
        }
        return Failure(message="Activity task failed", cause=cause, activity_failure_info=info)

    def _end(self, kind, resolution, **attributes):
        if self.local:
            self.run.record("marker_recorded", marker_name="core_local_activity")
        else:
            if self.token:
                self.run.record("activity_task_started", scheduled_event_id=self.event_id)
            self.run.record(f"activity_task_{kind}", scheduled_event_id=self.event_id, **attributes)
        self.drop()
        job = {"seq": self.command.seq, "result": resolution, "is_local": self.local}
        self.run.wake(**{} if self.abandoned else {"resolve_activity": job})

    def drop(self):
        self._clear(*list(self._timers))
        self.token, self.queued = None, False
        del self.run.activities[self.key]


def start_timer(run, seq, fires_at):
    def fire():
        del run.timers[seq]
        run.record("timer_fired", timer_id=str(seq))
        run.wake(fire_timer={"seq": seq})

    run.timers[seq] = fires_at, later(max(fires_at - time.time(), 0), fire)
