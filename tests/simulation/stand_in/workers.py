"""A worker process: the Python SDK's own workflow instances and activity runner, with no core under them."""

import asyncio
from contextlib import contextmanager
from contextvars import Context

from temporalio.bridge.proto.activity_task import ActivityCancelReason, Cancel
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.common import MetricMeter
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker._activity import _ActivityWorker, _RunningActivity
from temporalio.worker._workflow import _WorkflowWorker

from .clock import PROCESS
from .execution import NAMESPACE

_NAMING_FIELDS = ("seq", "activity_id", "activity_type", "workflow_id", "signal_name", "patch_id")


class TaskFailed(Exception):
    """The workflow's code raised, or did not do on replay what it had done before."""


def outline(commands):
    """What Temporal compares on replay."""
    kinds = [(command.WhichOneof("variant"), command) for command in commands]
    return [
        (kind, *filter(None, (getattr(getattr(command, kind), name, None) for name in _NAMING_FIELDS)))
        for kind, command in kinds
    ]


@contextmanager
def _keeping_the_loop():
    """A workflow is an event loop of its own, which the SDK expects to have a thread to itself."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    if task:  # from Python 3.14 the current task is the thread's, and no longer the loop's
        asyncio._leave_task(loop, task)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)
        if task:
            asyncio._enter_task(loop, task)


class Workflows:
    """The workflow instances that one worker, or one replayer, has in its cache."""

    def __init__(self, queue, workflows, converter, interceptors):
        self._instances = {}
        runner = UnsandboxedWorkflowRunner()
        self._sdk = _WorkflowWorker(
            bridge_worker=None,
            namespace=NAMESPACE,
            task_queue=queue,
            workflows=workflows,
            workflow_task_executor=None,
            max_concurrent_workflow_tasks=1,
            workflow_runner=runner,
            unsandboxed_workflow_runner=runner,
            data_converter=converter,
            interceptors=interceptors,
            workflow_failure_exception_types=[],
            patch_activation_callback=None,
            debug_mode=False,
            disable_eager_activity_execution=True,
            metric_meter=MetricMeter.noop,
            on_eviction_hook=None,
            disable_safe_eviction=False,
            should_enforce_versioning_behavior=False,
            assert_local_activity_valid=lambda name: None,
            encode_headers=False,
            max_workflow_task_external_storage_concurrency=1,
        )

    def activate(self, run, activation):
        if run not in self._instances:
            self._instances[run] = Context().run(self._sdk._create_workflow_instance, activation, run.start)
        with _keeping_the_loop():
            completion = Context().run(self._instances[run].activate, activation)
        if completion.HasField("failed"):
            failure = completion.failed.failure
            raise TaskFailed(f"{failure.message}\n{failure.stack_trace}")
        return completion.successful.commands

    def catch_up(self, run):
        if run not in self._instances:
            self.replay(run, run.tasks, run.run_id)

    def replay(self, run, tasks, run_id):
        for task in tasks:
            for position, (recorded, expected) in enumerate(task.activations):
                activation = WorkflowActivation()
                activation.CopyFrom(recorded)
                activation.run_id, activation.is_replaying = run_id, True
                for patch in () if position else task.patches:
                    activation.jobs.add().notify_has_patch.patch_id = patch
                if (given := outline(self.activate(run, activation))) != expected:
                    raise TaskFailed(f"On replay it gave {given}, and its history has {expected}.")

    def evict(self):
        while self._instances:
            _, instance = self._instances.popitem()
            with _keeping_the_loop():
                Context().run(instance.activate, WorkflowActivation(jobs=[{"remove_from_cache": {}}]))


class Process:
    """To the SDK's activity runner, this is the core."""

    def __init__(self, server, temporal, queues):
        """Each of `queues` has a `queue`, its `workflows` and `activities`, and `interceptors()`."""
        self._server = server
        self.frozen, self.parked = False, []
        self.workflows, self._runners = {}, {}
        for served in queues:
            interceptors, converter = served.interceptors(), temporal.data_converter
            if served.workflows:
                self.workflows[served.queue] = Workflows(
                    served.queue, served.workflows, converter, interceptors
                )
            self._runners[served.queue] = _ActivityWorker(
                bridge_worker=lambda: self,
                task_queue=served.queue,
                activities=served.activities,
                activity_executor=None,
                shared_state_manager=None,
                data_converter=converter,
                interceptors=interceptors,
                metric_meter=MetricMeter.noop,
                client=temporal,
                encode_headers=False,
            )

    @property
    def queues(self):
        return self._runners.keys()

    def take(self, activity):
        runner, start, context = self._runners[activity.queue], activity.hand_to(self), Context()
        context.run(PROCESS.set, self)
        running = runner._running_activities[activity.token] = _RunningActivity()
        running.task = asyncio.get_running_loop().create_task(
            runner._handle_start_activity_task(activity.token, start, running), context=context
        )

    def record_activity_heartbeat(self, heartbeat):
        token = heartbeat.task_token
        if activity := self._server.activity(token):
            activity.heartbeat()
            if not activity.cancel_requested:
                return
            cancel = Cancel(reason=ActivityCancelReason.CANCELLED, details={"is_cancelled": True})
        else:
            cancel = Cancel(reason=ActivityCancelReason.NOT_FOUND, details={"is_not_found": True})
        for runner in self._runners.values():
            running = runner._running_activities.get(token)
            if running and not running.cancellation_details.details:
                runner._handle_cancel_activity_task(token, cancel)

    async def complete_activity_task(self, completion):
        result = completion.result
        if result.HasField("will_complete_async"):
            return
        await self._server.turn("worker's call")
        if not (activity := self._server.activity(completion.task_token)):
            return
        if result.HasField("completed"):
            activity.complete(result.completed.result)
        elif result.HasField("failed"):
            activity.fail(result.failed.failure)
        else:
            activity.cancelled()

    def evict(self):
        for workflows in self.workflows.values():
            workflows.evict()
