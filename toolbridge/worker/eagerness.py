"""Leaving the work of an agent that this worker lacks to the workers that have it."""

from collections.abc import Container
from typing import Any

from temporalio import workflow
from temporalio.worker import (
    Interceptor,
    StartActivityInput,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from toolbridge.records.tasks import CallTask
from toolbridge.records.turns import TurnTask


class OnlyOwnAgentsEagerly(Interceptor):
    """A worker takes the activities of the runs that it holds, which in a deploy could fail for ever."""

    def __init__(self, agents: Container[str]) -> None:
        class Outbound(WorkflowOutboundInterceptor):
            def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
                task = input.args[0] if input.args else None
                if isinstance(task, TurnTask | CallTask) and task.scope.agent not in agents:
                    input.disable_eager_execution = True
                return super().start_activity(input)

        class Inbound(WorkflowInboundInterceptor):
            def init(self, outbound: WorkflowOutboundInterceptor) -> None:
                super().init(Outbound(outbound))

        self._inbound = Inbound

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        return self._inbound
