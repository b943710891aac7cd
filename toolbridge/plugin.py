"""Agents on a Temporal worker that a team already has, and as children of its workflows."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta

import temporalio.client
from temporalio.converter import DataConverter
from temporalio.plugin import SimplePlugin
from temporalio.worker import (
    FixedSizeSlotSupplier,
    Interceptor,
    ReplayerConfig,
    Worker,
    WorkerConfig,
    WorkerTuner,
    WorkflowRunner,
)
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from toolbridge.activities.runtime.registry import Registry
from toolbridge.agent import Agent
from toolbridge.client.child import ChildIndexing, run_agent
from toolbridge.client.client import Client
from toolbridge.errors import ToolbridgeError
from toolbridge.records import names
from toolbridge.settings import load_settings
from toolbridge.temporal.attributes import ensure_attributes
from toolbridge.temporal.converter import with_records
from toolbridge.temporal.encryption import with_encryption
from toolbridge.worker.loop_watch import watching_loop
from toolbridge.worker.queue_worker import WORKFLOWS, QueueWorker
from toolbridge.worker.sdk_workarounds import DroppingOvertakenRuns
from toolbridge.worker.slots import Admission, HostAdmission, WorkflowSlots

__all__ = ["AgentsPlugin", "run_agent"]

_SDK_SLOTS = 100  # what Temporal's SDK gives a worker that names no number


class AgentsPlugin(SimplePlugin):
    """Give it to `Client.connect`. That client's worker on `task_queue` then serves the agents too, and
    its worker on a tool's queue serves that tool.
    """

    def __init__(self, agents: Iterable[Agent], *, task_queue: str) -> None:
        super().__init__("toolbridge", data_converter=self._converter, workflow_runner=_passing_through)
        self._settings = load_settings().model_copy(update={"task_queue": task_queue})
        self._registry = Registry(agents, self._settings)
        self._served: dict[str, tuple[QueueWorker, Sequence[Interceptor]]] = {}
        """For each queue, until its worker runs: our part, and the host's own interceptors."""
        self._indexing = ChildIndexing()

    def client(self, temporal: temporalio.client.Client) -> Client:
        """What `toolbridge.connect()` gives, on a connection that has this plugin."""
        self._require_on(temporal)
        return Client(temporal, self._settings)

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        self._require_on(config["client"])
        config, queue = super().configure_worker(config), config["task_queue"]
        own = config["interceptors"]
        config["interceptors"] = [*own, self._indexing]  # a parent workflow can be on any queue
        if queue in (*self._registry.queues, self._registry.calls_queue):
            served = QueueWorker(config["client"], self._registry, queue)
            self._served[queue] = served, own
            config["workflows"] = [*config["workflows"], *served.workflows]
            config["unsandboxed_workflow_runner"] = DroppingOvertakenRuns(
                config["unsandboxed_workflow_runner"]
            )
            if hosts := config.get("patch_activation_callback"):
                config["patch_activation_callback"] = lambda patch: (
                    # toolbridge writes facts into history as patches, so the host must not refuse those.
                    patch.workflow_info.workflow_type == names.WORKFLOW or hosts(patch)
                )
            config["activities"] = [*config["activities"], *served.activities]
            admission = self._hold_back(config) if served.workflows and not config.get("tuner") else None
            ours = served.interceptors(config["interceptors"], admission)
            config["interceptors"] = [admission, *ours] if admission else ours
            # By default a heartbeat is held until near its timeout, and a late one puts a call in doubt.
            config["max_heartbeat_throttle_interval"] = min(
                config["max_heartbeat_throttle_interval"], timedelta(seconds=1)
            )
        return config

    def _hold_back(self, config: WorkerConfig) -> Admission:
        """Model turns get slots of their own, as many as the event loop can bear."""
        workflows = WorkflowSlots(config.get("max_concurrent_workflow_tasks"))
        hosts_most = config.get("max_concurrent_activities") or _SDK_SLOTS
        admission = HostAdmission(workflows, hosts_most=hosts_most)
        config["tuner"] = WorkerTuner.create_composite(
            workflow_supplier=workflows,
            activity_supplier=admission,
            local_activity_supplier=FixedSizeSlotSupplier(
                config.get("max_concurrent_local_activities") or _SDK_SLOTS
            ),
            nexus_supplier=FixedSizeSlotSupplier(config.get("max_concurrent_nexus_tasks") or _SDK_SLOTS),
        )
        config["max_concurrent_workflow_tasks"] = config["max_concurrent_activities"] = None
        config["max_concurrent_local_activities"] = config["max_concurrent_nexus_tasks"] = None
        return admission

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        config = super().configure_replayer(config)
        config["workflows"] = [*config["workflows"], *WORKFLOWS]
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        stack, closed, stop = AsyncExitStack(), asyncio.Event(), worker.shutdown
        beside: list[Worker] = []

        async def shutdown() -> None:
            await asyncio.gather(stop(), *(other.shutdown() for other in beside), closed.wait())

        # The SDK's own does not wait for a plugin, so the host could exit in the middle of an effect.
        worker.shutdown = shutdown  # type: ignore[method-assign]
        stack.callback(closed.set)
        try:
            try:
                beside += await self._open(worker, stack)
            except Exception:
                # `async with worker` waits forever for the shutdown of a worker that never ran.
                await asyncio.gather(stop(), next(worker), return_exceptions=True)
                raise
            await next(worker)
        finally:
            # Older SDKs cancel this task once the worker has stopped, and would pass that on to the host.
            with suppress(asyncio.CancelledError):
                await asyncio.shield(stack.aclose())

    async def _open(self, worker: Worker, stack: AsyncExitStack) -> list[Worker]:
        """Gives the workers that it starts beside the host's."""
        served, interceptors = self._served.pop(worker.task_queue, (None, ()))
        if served and served.queue != self._registry.calls_queue:
            await ensure_attributes(worker.client)
        if worker.config(active_config=True)["workflows"]:
            await self._indexing.prepare(worker.client)
        if served is None:
            return []
        stack.enter_context(watching_loop())
        await stack.enter_async_context(served.opened())
        if not served.workflows:
            return []
        # Reviews and effects get slots apart from the host's, which model turns fill.
        calls = Worker(
            worker.client,
            task_queue=self._registry.calls_queue,
            interceptors=interceptors,
            deployment_config=worker.config()["deployment_config"],
        )
        return [await stack.enter_async_context(calls)]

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
