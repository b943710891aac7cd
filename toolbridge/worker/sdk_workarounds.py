"""Keeping a new workflow task from being run as a replay.

A query's history can end in a task that has only just begun. For a cached run, Temporal's SDK (1.38) replays
that task, keeps its commands, and sends them when the task itself arrives. In a replay every new patch is
refused, so the run would skip signatures, keys and callbacks.
"""

from collections.abc import Callable
from typing import Any

from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.worker import WorkflowInstance, WorkflowInstanceDetails, WorkflowRunner

from toolbridge.records import names


class DroppingOvertakenRuns(WorkflowRunner):
    """Fails such a query, which drops the run from the cache with its commands. History is untouched."""

    def __init__(self, runner: WorkflowRunner) -> None:
        self._runner = runner

    def prepare_workflow(self, defn: Any) -> None:
        self._runner.prepare_workflow(defn)

    def set_worker_level_failure_exception_types(self, types: Any) -> None:
        self._runner.set_worker_level_failure_exception_types(types)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        instance = self._runner.create_instance(det)
        if det.defn.name == names.WORKFLOW:
            instance.activate = _Watched(instance.activate)  # type: ignore[method-assign]
        return instance


class _Watched:
    def __init__(self, activate: Callable[[WorkflowActivation], WorkflowActivationCompletion]) -> None:
        self._activate = activate
        self._has_caught_up = self._replayed_since = False

    def __call__(self, act: WorkflowActivation) -> WorkflowActivationCompletion:
        is_query = any(job.HasField("query_workflow") for job in act.jobs)
        if is_query and self._replayed_since:
            refusal = WorkflowActivationCompletion()
            refusal.failed.failure.message = names.ASK_AGAIN
            return refusal
        is_replay = act.is_replaying and not is_query
        self._replayed_since = is_replay and self._has_caught_up
        self._has_caught_up |= not is_replay
        return self._activate(act)
