"""Routing activities, for fair shares within a worker. Temporal's priorities order only a backlog."""

from collections.abc import Container
from dataclasses import replace
from typing import Any

from temporalio import workflow
from temporalio.worker import (
    Interceptor,
    StartActivityInput,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from toolbridge.records import names
from toolbridge.records.tasks import CallTask
from toolbridge.records.tenants import tenant_of
from toolbridge.records.turns import RereadTask, TurnTask
from toolbridge.temporal.priorities import BATCH, BATCH_UNDER_WAY, FIRST_TURN_PRIORITY

from .slots import Admission, HostAdmission


class Routing(Interceptor):
    """Decides which activities go through the queue, and where in it. A replay compares neither.

    An eager activity skips the queue, so it is the one way to take the room that `admission` keeps.
    """

    def __init__(self, agents: Container[str], admission: Admission | None) -> None:
        def place(input: StartActivityInput) -> None:
            run, task = workflow.info(), input.args[0] if input.args else None
            if run.workflow_type != names.WORKFLOW:
                if isinstance(admission, HostAdmission) and input.task_queue in (None, run.task_queue):
                    admission.invite_host()
                return
            if isinstance(task, TurnTask | RereadTask | CallTask) and task.scope.agent not in agents:
                input.disable_eager_execution = True  # in a deploy, it could fail on this worker for ever
            is_new = input.priority.priority_key in (None, FIRST_TURN_PRIORITY.priority_key)
            if admission and is_new:
                admission.newest_is_batch = run.priority.priority_key == BATCH
            if run.priority.priority_key == BATCH:
                input.priority = replace(input.priority, priority_key=BATCH if is_new else BATCH_UNDER_WAY)
                input.disable_eager_execution = True
            elif admission and input.task_queue in (None, run.task_queue):
                input.disable_eager_execution |= not admission.invite(tenant_of(run.workflow_id))
            if admission and admission.demotion and input.activity == names.MODEL:
                key = min((input.priority.priority_key or BATCH) + admission.demotion, BATCH)
                input.priority = replace(input.priority, priority_key=key)

        class Outbound(WorkflowOutboundInterceptor):
            def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
                if not workflow.unsafe.is_replaying():
                    place(input)
                return super().start_activity(input)

        class Inbound(WorkflowInboundInterceptor):
            def init(self, outbound: WorkflowOutboundInterceptor) -> None:
                super().init(Outbound(outbound))

        self._inbound = Inbound

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        return self._inbound
