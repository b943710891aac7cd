"""Agents on a Temporal worker that a team already has, and as children of its workflows."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import Any

import temporalio.client
from temporalio import workflow
from temporalio.common import SearchAttributePair, TypedSearchAttributes, WorkflowIDReusePolicy
from temporalio.converter import DataConverter
from temporalio.exceptions import ApplicationError
from temporalio.plugin import SimplePlugin
from temporalio.worker import ReplayerConfig, Worker, WorkerConfig, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from toolbridge.activities.heartbeat import INTERVAL
from toolbridge.activities.roster import Roster
from toolbridge.agent import Agent
from toolbridge.attributes import ensure_attributes
from toolbridge.client import starting
from toolbridge.client.client import Client
from toolbridge.converter import with_records
from toolbridge.encryption import with_encryption
from toolbridge.errors import ToolbridgeError
from toolbridge.records import names
from toolbridge.records.runs import About, Result, Start
from toolbridge.settings import load_settings
from toolbridge.worker import Station
from toolbridge.workflows.run import AgentRun
from toolbridge.workflows.showcase import AGENT, unformatted
from toolbridge.workflows.waiting import label

__all__ = ["AgentsPlugin", "run_agent"]


class AgentsPlugin(SimplePlugin):
    """Give it to `Client.connect`. That client's worker on `task_queue` then serves the agents too, and
    its worker on a tool's queue serves that tool.
    """

    def __init__(self, agents: Iterable[Agent], *, task_queue: str) -> None:
        super().__init__("toolbridge", data_converter=self._converter, workflow_runner=_passing_through)
        self._settings = load_settings().model_copy(update={"task_queue": task_queue})
        self._roster = Roster(agents, self._settings)
        self._stations: dict[str, Station] = {}

    def client(self, temporal: temporalio.client.Client) -> Client:
        """What `toolbridge.connect()` gives, on a connection that has this plugin."""
        self._require_on(temporal)
        return Client(temporal, self._settings)

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        self._require_on(config["client"])
        config, queue = super().configure_worker(config), config["task_queue"]
        if queue in self._roster.queues:
            station = self._stations[queue] = Station(config["client"], self._roster, queue)
            config["workflows"] = [*config["workflows"], *station.workflows]
            config["activities"] = [*config["activities"], *station.activities]
            config["interceptors"] = [*config["interceptors"], *station.interceptors]
            # By default a heartbeat is held until near its timeout, and a late one puts a call in doubt.
            config["max_heartbeat_throttle_interval"] = min(
                config["max_heartbeat_throttle_interval"], timedelta(seconds=INTERVAL)
            )
        return config

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        config = super().configure_replayer(config)
        config["workflows"] = [*config["workflows"], AgentRun]
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        async with AsyncExitStack() as stack:
            if station := self._stations.pop(worker.task_queue, None):
                try:
                    await ensure_attributes(worker.client)
                    await stack.enter_async_context(station.opened())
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


async def run_agent(
    agent: str,
    prompt: str,
    *,
    id: str,
    context: Mapping[str, Any] | None = None,
    task_queue: str | None = None,
) -> Result:
    """In a workflow, run an agent as its child, by default on the same queue.

    An `id` is used once, so that a parent which is retried or reset cannot repeat the run's effects.
    """
    try:
        given = starting.checked(Start, agent=agent, prompt=prompt, context=dict(context or {}))
        starting.checked_id(id or "", "run")
    except ToolbridgeError as error:  # any other exception would fail the parent's task forever
        raise ApplicationError(str(error), type="BadInput", non_retryable=True) from None
    about = About.of(given, given.prompt or "")
    result: Result = await workflow.execute_child_workflow(
        names.WORKFLOW,
        given,
        id=id,
        task_queue=task_queue,
        result_type=Result,
        id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        # The default terminates the child, which would lose an effect in flight and any call in doubt.
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
        memo={names.ABOUT_MEMO: about},
        search_attributes=TypedSearchAttributes([SearchAttributePair(AGENT, given.agent)]),
        static_summary=label(unformatted(f"{about.agent}: {about.title}")),
    )
    return result
