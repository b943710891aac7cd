"""Hearing a run's events from an interceptor."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import Any

from temporalio.worker import ExecuteWorkflowInput, HandleSignalInput, Interceptor, WorkflowInboundInterceptor

from toolbridge.records.events import Event
from toolbridge.workflows.run.event_log import listeners


class Instrument(Interceptor, ABC):
    @abstractmethod
    def running(self) -> AbstractAsyncContextManager[None]:
        """The worker runs inside this block."""


class Listening(WorkflowInboundInterceptor, ABC):
    """One for each workflow that a worker holds. A team's own workflows have no events."""

    @abstractmethod
    def heard(self, agent: str, event: Event) -> None:
        """Called during replay too."""

    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
        self._listen()
        return await super().execute_workflow(input)

    async def handle_signal(self, input: HandleSignalInput) -> None:
        self._listen()
        await super().handle_signal(input)

    def _listen(self) -> None:
        """The run and each signal are tasks with a context of their own, which ends with them."""
        listeners.set((*listeners.get(), self.heard))
