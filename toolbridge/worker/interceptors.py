"""What a worker does to the runs that it holds: it gives them its rules, and routes their activities."""

from collections.abc import Container
from functools import partial
from typing import Any

from temporalio import workflow
from temporalio.worker import (
    ExecuteWorkflowInput,
    HandleSignalInput,
    Interceptor,
    StartActivityInput,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from toolbridge.records.tasks import CallTask
from toolbridge.records.turns import RereadTask, TurnTask
from toolbridge.settings import Settings
from toolbridge.signing import signature_error_in
from toolbridge.workflows.run.facts import WorkerRules, rules


class OnlyOwnAgentsEagerly(Interceptor):
    """A worker takes the activities of the runs that it holds, which in a deploy could fail for ever."""

    def __init__(self, agents: Container[str]) -> None:
        class Outbound(WorkflowOutboundInterceptor):
            def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
                task = input.args[0] if input.args else None
                if isinstance(task, TurnTask | RereadTask | CallTask) and task.scope.agent not in agents:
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


class GivingRules(Interceptor):
    def __init__(self, settings: Settings) -> None:
        check = partial(signature_error_in, settings.trusted_keys) if settings.trusted_keys else None
        given = WorkerRules(check, archives=settings.store is not None)

        class Inbound(WorkflowInboundInterceptor):
            """The run and each signal are tasks with a context of their own."""

            async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
                rules.set(given)
                return await super().execute_workflow(input)

            async def handle_signal(self, input: HandleSignalInput) -> None:
                rules.set(given)
                await super().handle_signal(input)

        self._inbound = Inbound

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        return self._inbound
