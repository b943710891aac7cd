"""What the server keeps of one execution of a workflow."""

import time
import uuid
from collections import deque
from dataclasses import dataclass, field

from google.protobuf.timestamp_pb2 import Timestamp
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.bridge.proto.workflow_activation import WorkflowActivationJob

NAMESPACE = "default"


def timestamp():
    seconds, nanos = divmod(time.time_ns(), 10**9)
    return Timestamp(seconds=seconds, nanos=nanos)


def random_seed():
    return uuid.uuid4().int >> 64


@dataclass
class Child:
    command: object
    execution: "Execution | None" = None
    """Set once it has started."""
    abandoned: bool = False
    """The workflow no longer waits for its result."""
    before_reset: bool = False


@dataclass
class Task:
    """A workflow task that has completed: enough to replay it, or to reset the workflow to it."""

    started_event_id: int
    before: dict
    activations: list = field(default_factory=list)
    """Each with the outline of the commands that it gave."""
    patches: list = field(default_factory=list)


class Execution:
    def __init__(self, run_id, start, queue):
        """`start` is the SDK's `InitializeWorkflow`."""
        self.run_id, self.start, self.queue = run_id, start, queue
        self.workflow_id, self.type = start.workflow_id, start.workflow_type
        self.status, self.started_at, self.closed_at = "running", timestamp(), None
        self.memo, self.attributes = dict(start.memo.fields), dict(start.search_attributes.indexed_fields)
        self.history, self.history_bytes = [], 0
        self.tasks = []
        self.jobs = []
        """What the next workflow task will bring."""
        self.task_scheduled_at = None
        self.timers, self.activities, self.children, self.updates = {}, {}, {}, {}
        self.outbox = deque()
        """Commands for other workflows. They are dropped if this one closes first."""
        self.request_ids = set()
        self.cancel_requested = self.broken = False
        self.outcome = None
        self.successor = None
        """The execution that continued it, or that a reset put in its place."""

    @property
    def open(self):
        return self.status == "running"

    @property
    def latest(self):
        return self.successor.latest if self.successor else self

    @property
    def name(self):
        return {"workflow_id": self.workflow_id, "run_id": self.run_id}

    def record(self, kind, /, **attributes):
        event = HistoryEvent(
            event_id=len(self.history) + 1,
            event_time=timestamp(),
            event_type=EventType.Value(f"EVENT_TYPE_{kind.upper()}"),
            **{f"{kind}_event_attributes": attributes},
        )
        self.history.append(event)
        self.history_bytes += event.ByteSize()
        return event.event_id

    def wake(self, **job):
        """Schedule a workflow task, with this job if there is one."""
        if job:
            self.jobs.append(WorkflowActivationJob(**job))
        if self.task_scheduled_at is None:
            self.task_scheduled_at = timestamp()
            self.record("workflow_task_scheduled")

    def signal(self, name, payloads, identity="", request_id=""):
        if request_id and request_id in self.request_ids:
            return
        self.request_ids.add(request_id)
        sent = {"signal_name": name, "identity": identity}
        event_id = self.record("workflow_execution_signaled", input={"payloads": payloads}, **sent)
        self.wake(signal_workflow={"input": payloads, "originating_event_id": event_id, **sent})

    def cancel(self, reason="", **sender):
        if self.open and not self.cancel_requested:
            self.cancel_requested = True
            self.record("workflow_execution_cancel_requested", cause=reason, **sender)
            self.wake(cancel_workflow={"reason": reason})
