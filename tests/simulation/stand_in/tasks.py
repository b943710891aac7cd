"""One workflow task: its activations, what the SDK's core settles by itself, and the server's commands."""

import time
from dataclasses import replace

from temporalio.api.failure.v1 import Failure
from temporalio.bridge.proto.child_workflow import ChildWorkflowCancellationType as ChildCancellation
from temporalio.bridge.proto.workflow_activation import WorkflowActivation, WorkflowActivationJob
from temporalio.bridge.proto.workflow_commands import ActivityCancellationType as Cancellation

from .activities import CANCELLED, Activity, seconds, start_timer
from .children import child_failure
from .execution import Child, Task, timestamp
from .workers import outline

_JOB_ORDER = {"initialize_workflow": 0, "update_random_seed": 1, "signal_workflow": 2, "do_update": 2}
_ENDINGS = {
    "complete_workflow_execution",
    "fail_workflow_execution",
    "cancel_workflow_execution",
    "continue_as_new_workflow_execution",
}


def _job_order(job):
    return _JOB_ORDER.get(job.WhichOneof("variant"), 3 + job.resolve_activity.is_local)


class WorkflowTask:
    """It takes no time, so whatever arrives meanwhile belongs to the next one."""

    def __init__(self, server, run):
        self._server, self._run = server, run
        self._commands, self._jobs = [], []

    def perform(self, workflows):
        run = self._run
        workflows.catch_up(run)
        task = Task(run.record("workflow_task_started"), self._state())
        self._jobs, run.jobs, run.task_scheduled_at = run.jobs, [], None
        while self._jobs and not any(kind in _ENDINGS for kind, _ in self._commands):
            activation = WorkflowActivation(
                run_id=run.run_id,
                timestamp=timestamp(),
                history_length=task.started_event_id,
                history_size_bytes=run.history_bytes,
                continue_as_new_suggested=task.started_event_id >= self._server.long_history,
                jobs=sorted(self._jobs, key=_job_order),
            )
            self._jobs = []
            commands = workflows.activate(run, activation)
            task.activations.append((activation, outline(commands)))
            for command in commands:
                kind = command.WhichOneof("variant")
                self._in_core(kind, getattr(command, kind))
        task.patches = [command.patch_id for kind, command in self._commands if kind == "set_patch_marker"]
        run.tasks.append(task)
        self._event_id = run.record("workflow_task_completed", started_event_id=task.started_event_id)
        for kind, command in sorted(self._commands, key=lambda each: each[0] in _ENDINGS):
            if run.open:
                getattr(self, f"_{kind}")(command)

    def _state(self):
        """What a reset to this task starts from."""
        run = self._run
        return {
            "jobs": list(run.jobs),
            "timers": {seq: fires_at for seq, (fires_at, _) in run.timers.items()},
            "activities": [(each, each.abandoned, each.cancel_requested) for each in run.activities.values()],
            "children": {seq: replace(child) for seq, child in run.children.items()},
            "outbox": list(run.outbox),
            "memo": dict(run.memo),
            "attributes": dict(run.attributes),
            "cancel_requested": run.cancel_requested,
        }

    # The SDK's core answers some cancellations itself, with another activation in the same task.

    def _in_core(self, kind, command):
        if kind == "cancel_timer" and self._unsend("start_timer", command.seq):
            return
        if kind in ("request_cancel_activity", "request_cancel_local_activity"):
            self._cancel_activity(command, local="local" in kind)
        elif kind == "cancel_child_workflow_execution":
            self._cancel_child(command)
        elif kind == "cancel_signal_workflow":
            if self._unsend("signal_external_workflow_execution", command.seq):
                self._answer(resolve_signal_external_workflow={"seq": command.seq, "failure": CANCELLED})
        else:
            self._commands.append((kind, command))

    def _unsend(self, kind, seq):
        for position, (other, command) in enumerate(self._commands):
            if other == kind and command.seq == seq:
                return self._commands.pop(position)[1]
        return None

    def _answer(self, **job):
        self._jobs.append(WorkflowActivationJob(**job))

    def _cancel_activity(self, command, *, local):
        activity = self._run.activities.get((local, command.seq))
        if self._unsend("schedule_local_activity" if local else "schedule_activity", command.seq):
            failure = Failure(message="Activity cancelled", cause=CANCELLED, activity_failure_info={})
        elif activity is None or activity.abandoned or activity.cancel_requested:
            return
        else:
            manner = activity.command.cancellation_type
            if manner != Cancellation.ABANDON:
                self._commands.append(("request_cancel_activity", activity))
            if manner == Cancellation.WAIT_CANCELLATION_COMPLETED:
                return
            activity.abandoned, failure = True, activity.failure(CANCELLED)
            failure.activity_failure_info.started_event_id = 0  # the worker has not heard of a start
        self._answer(resolve_activity={"seq": command.seq, "result": {"cancelled": {"failure": failure}}})

    def _cancel_child(self, command):
        seq = command.child_workflow_seq
        if start := self._unsend("start_child_workflow_execution", seq):
            cancelled = {"failure": child_failure(start, CANCELLED)}
            self._answer(resolve_child_workflow_execution_start={"seq": seq, "cancelled": cancelled})
        elif (child := self._run.children.get(seq)) and not child.abandoned:
            manner = child.command.cancellation_type
            if manner != ChildCancellation.ABANDON:
                self._commands.append(("cancel_child_workflow_execution", command))
            if manner in (ChildCancellation.ABANDON, ChildCancellation.TRY_CANCEL):
                child.abandoned = True
                result = {"cancelled": {"failure": child_failure(child.command, CANCELLED)}}
                self._answer(resolve_child_workflow_execution={"seq": seq, "result": result})

    # The server's part: one method for each command.

    def _record(self, kind, /, **attributes):
        return self._run.record(kind, workflow_task_completed_event_id=self._event_id, **attributes)

    def _start_timer(self, command):
        self._record("timer_started", timer_id=str(command.seq))
        start_timer(self._run, command.seq, time.time() + seconds(command.start_to_fire_timeout))

    def _cancel_timer(self, command):
        if timer := self._run.timers.pop(command.seq, None):
            self._record("timer_canceled", timer_id=str(command.seq))
            timer[1].cancel()

    def _schedule_activity(self, command):
        event_id = self._record(
            "activity_task_scheduled",
            activity_id=command.activity_id,
            activity_type={"name": command.activity_type},
            input={"payloads": command.arguments},
        )
        Activity(self._run, command, event_id)

    def _schedule_local_activity(self, command):
        Activity(self._run, command, 0, local=True)

    def _request_cancel_activity(self, activity):
        if activity.key in self._run.activities:
            self._record("activity_task_cancel_requested", scheduled_event_id=activity.event_id)
            activity.request_cancel()

    def _set_patch_marker(self, command):
        self._record("marker_recorded", marker_name="core_patch")

    def _upsert_workflow_search_attributes(self, command):
        self._record("upsert_workflow_search_attributes")
        _upsert(self._run.attributes, command.search_attributes.indexed_fields)

    def _modify_workflow_properties(self, command):
        self._record("workflow_properties_modified", upserted_memo=command.upserted_memo)
        _upsert(self._run.memo, command.upserted_memo.fields)

    def _update_response(self, command):
        if command.HasField("accepted"):
            self._run.record("workflow_execution_update_accepted")
        elif command.HasField("rejected"):
            self._run.updates[command.protocol_instance_id] = {"failure": command.rejected}
        else:
            self._run.record("workflow_execution_update_completed")
            self._run.updates[command.protocol_instance_id] = {"success": {"payloads": [command.completed]}}

    def _start_child_workflow_execution(self, command):
        self._record("start_child_workflow_execution_initiated", workflow_id=command.workflow_id)
        self._run.children[command.seq] = Child(command)
        self._run.outbox.append(("start", command))

    def _cancel_child_workflow_execution(self, command):
        self._record("request_cancel_external_workflow_execution_initiated")
        self._run.outbox.append(("cancel_child", command))

    def _request_cancel_external_workflow_execution(self, command):
        self._record("request_cancel_external_workflow_execution_initiated")
        self._run.outbox.append(("cancel", command))

    def _signal_external_workflow_execution(self, command):
        self._record("signal_external_workflow_execution_initiated", input={"payloads": command.args})
        self._run.outbox.append(("signal", command))

    def _complete_workflow_execution(self, command):
        self._record("workflow_execution_completed", result={"payloads": [command.result]})
        self._server.close(self._run, "completed", command.result)

    def _fail_workflow_execution(self, command):
        self._record("workflow_execution_failed", failure=command.failure)
        self._server.close(self._run, "failed", command.failure)

    def _cancel_workflow_execution(self, command):
        self._record("workflow_execution_canceled")
        self._server.close(self._run, "canceled", CANCELLED)

    def _continue_as_new_workflow_execution(self, command):
        successor = self._server.continue_as_new(self._run, command)
        self._record("workflow_execution_continued_as_new", new_execution_run_id=successor.run_id)


def _upsert(fields, changes):
    for name, payload in changes.items():
        if payload.data in (b"", b"[]", b"null"):
            fields.pop(name, None)
        else:
            fields[name] = payload
