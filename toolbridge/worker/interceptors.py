"""Telling the runs that a worker holds of its rules: whose signatures count, and whether it archives."""

from functools import partial
from typing import Any

from temporalio.worker import (
    ExecuteWorkflowInput,
    HandleSignalInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from toolbridge.settings import Settings
from toolbridge.signing import signature_error_in
from toolbridge.workflows.run.facts import WorkerRules, rules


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
