"""Agents on a Temporal worker that a team already has, and as children of its workflows."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from datetime import timedelta

import temporalio.client
from temporalio.converter import DataConverter
from temporalio.plugin import SimplePlugin
from temporalio.worker import ReplayerConfig, Worker, WorkerConfig, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from toolbridge.activities.heartbeat import TEXT_INTERVAL
from toolbridge.activities.registry import Registry
from toolbridge.agent import Agent
from toolbridge.client.child import run_agent
from toolbridge.client.client import Client
from toolbridge.errors import ToolbridgeError
from toolbridge.settings import load_settings
from toolbridge.temporal.attributes import ensure_attributes
from toolbridge.temporal.converter import with_records
from toolbridge.temporal.encryption import with_encryption
from toolbridge.worker import WORKFLOWS, QueueWorker

__all__ = ["AgentsPlugin", "run_agent"]


class AgentsPlugin(SimplePlugin):
    """Give it to `Client.connect`. That client's worker on `task_queue` then serves the agents too, and
    its worker on a tool's queue serves that tool.
    """

    def __init__(self, agents: Iterable[Agent], *, task_queue: str) -> None:
        super().__init__("toolbridge", data_converter=self._converter, workflow_runner=_passing_through)
        self._settings = load_settings().model_copy(update={"task_queue": task_queue})
        self._registry = Registry(agents, self._settings)
        self._queue_workers: dict[str, QueueWorker] = {}

    def client(self, temporal: temporalio.client.Client) -> Client:
        """What `toolbridge.connect()` gives, on a connection that has this plugin."""
        self._require_on(temporal)
        return Client(temporal, self._settings)

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        self._require_on(config["client"])
        config, queue = super().configure_worker(config), config["task_queue"]
        if queue in self._registry.queues:
            queue_worker = self._queue_workers[queue] = QueueWorker(config["client"], self._registry, queue)
            config["workflows"] = [*config["workflows"], *queue_worker.workflows]
            config["activities"] = [*config["activities"], *queue_worker.activities]
            config["interceptors"] = [*config["interceptors"], *queue_worker.interceptors]
            # By default a heartbeat is held until near its timeout, and a late one puts a call in doubt.
            config["max_heartbeat_throttle_interval"] = min(
                config["max_heartbeat_throttle_interval"], timedelta(seconds=TEXT_INTERVAL)
            )
        return config

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        config = super().configure_replayer(config)
        config["workflows"] = [*config["workflows"], *WORKFLOWS]
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        async with AsyncExitStack() as stack:
            if queue_worker := self._queue_workers.pop(worker.task_queue, None):
                try:
                    await ensure_attributes(worker.client)
                    await stack.enter_async_context(queue_worker.opened())
                except Exception:
                    # `async with worker` waits forever for the shutdown of a worker that never ran.
                    await asyncio.gather(worker.shutdown(), next(worker), return_exceptions=True)
                    raise
            await next(worker)

    def _converter(self, existing: DataConverter | None) -> DataConverter:
        return with_encryption(
            with_records(existing or DataConverter.default), self._settings.encryption_keys
        )

    def _require_on(self, temporal: temporalio.client.Client) -> None:
        if self not in temporal.config()["plugins"]:
            raise ToolbridgeError("Give the plugin to the client: Client.connect(..., plugins=[plugin]).")


def _passing_through(runner: WorkflowRunner | None) -> WorkflowRunner:
    """A copy of the package in each sandbox would be slow, and its records would be other classes."""
    runner = runner or SandboxedWorkflowRunner()
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    return dataclasses.replace(
        runner, restrictions=runner.restrictions.with_passthrough_modules("toolbridge")
    )
