"""Serving agents and their tools on Temporal task queues."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from typing import Any

import temporalio.client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from toolbridge.activities.heartbeat import CHAT_TEXT_INTERVAL
from toolbridge.activities.model import ModelActivities
from toolbridge.activities.notify import NotifyActivities
from toolbridge.activities.registry import Registry
from toolbridge.activities.review import ReviewActivities
from toolbridge.activities.tool import ToolActivities
from toolbridge.agent import Agent
from toolbridge.client.client import Client
from toolbridge.client.rpc import explained
from toolbridge.errors import ToolbridgeError
from toolbridge.telemetry import instruments
from toolbridge.telemetry.metrics import with_prometheus
from toolbridge.temporal.attributes import ensure_attributes
from toolbridge.temporal.presence import announcing
from toolbridge.workflows.preview import EditPreview
from toolbridge.workflows.run import AgentRun

logger = logging.getLogger(__name__)

WORKFLOWS: list[type] = [AgentRun, EditPreview]
# After this, model turns and reads are given up to another worker. Effects in flight are always waited for.
_SHUTDOWN_GRACE = timedelta(seconds=10)


class QueueWorker:
    """What a Temporal worker needs in order to serve one of the agents' queues."""

    def __init__(self, temporal: temporalio.client.Client, registry: Registry, queue: str) -> None:
        self.queue = queue
        self._temporal, self._registry = temporal, registry
        self._models = ModelActivities(registry) if queue == registry.settings.task_queue else None
        self.interceptors = instruments(temporal, registry, queue)
        self.workflows = WORKFLOWS if self._models else []

    @property
    def activities(self) -> list[Callable[..., Any]]:
        tools, reviews = ToolActivities(self._registry), ReviewActivities(self._registry)
        named: list[Callable[..., Any]] = [
            tools.reconcile,
            *map(tools.named, self._registry.tool_names(self.queue)),
        ]
        if self._models is None:
            return named
        notify = NotifyActivities(self._registry).notify
        return [*named, self._models.settings, self._models.turn, reviews.review, notify]

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Holds connections and exporters. The worker runs inside this block."""
        agents = self._registry.agents.values()
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(announcing(self._temporal, self.queue))
            if self._models:
                stack.push_async_callback(self._models.close)
            for instrument in self.interceptors:
                await stack.enter_async_context(instrument.running())
            for resource in {tool.declaration.resource for agent in agents for tool in agent.tools}:
                if resource:
                    await stack.enter_async_context(resource)
            yield


@asynccontextmanager
async def serve(
    client: Client, agents: Iterable[Agent], queues: Sequence[str] = ()
) -> AsyncIterator[list[str]]:
    """Serve the agents while the block runs, on all of their queues or only the named ones."""
    registry = Registry(agents, client.settings)
    served = list(dict.fromkeys(queues)) or registry.queues
    if unknown := [
        queue for queue in [*served, *registry.settings.rate_limits] if queue not in registry.queues
    ]:
        raise ToolbridgeError(
            f"Nothing runs on the queue {unknown[0]!r}. The queues are: {', '.join(registry.queues)}."
        )
    queue_workers = [QueueWorker(client.temporal, registry, queue) for queue in served]
    with explained(client.temporal):
        await ensure_attributes(client.temporal)
    async with AsyncExitStack() as stack:
        for queue_worker in queue_workers:
            await stack.enter_async_context(queue_worker.opened())
        workers = [_worker(client, queue_worker) for queue_worker in queue_workers]
        async with _running(workers):
            logger.info("Serving %s on %s", ", ".join(registry.agents), ", ".join(served))
            yield served


@asynccontextmanager
async def _running(workers: list[Worker]) -> AsyncIterator[None]:
    """Stop all at once, so that none takes new work while another drains. One that dies cancels the block."""
    block = asyncio.current_task()
    assert block is not None
    runs = [asyncio.create_task(worker.run()) for worker in workers]

    def interrupt(_: object) -> None:
        block.cancel()

    for run in runs:
        run.add_done_callback(interrupt)
    try:
        yield
    finally:
        for run in runs:
            run.remove_done_callback(interrupt)
        await asyncio.gather(
            *(worker.shutdown() for worker, run in zip(workers, runs, strict=True) if not run.done())
        )
        await asyncio.gather(*runs)


def _worker(client: Client, queue_worker: QueueWorker) -> Worker:
    settings = client.settings
    rate = settings.rate_limits.get(queue_worker.queue)
    return Worker(
        client.temporal,
        task_queue=queue_worker.queue,
        workflows=queue_worker.workflows,
        activities=queue_worker.activities,
        interceptors=queue_worker.interceptors,
        max_concurrent_activities=settings.concurrency,
        max_cached_workflows=settings.cached_runs,
        # A task that finds no poll waiting costs the server a write to the queue's backlog.
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(20),
        max_task_queue_activities_per_second=rate,
        # An eager activity bypasses the queue and its limit.
        disable_eager_activity_execution=rate is not None,
        # These two, with the heartbeat timeout, decide how soon another worker takes over from a dead one.
        max_heartbeat_throttle_interval=timedelta(seconds=CHAT_TEXT_INTERVAL),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        graceful_shutdown_timeout=_SHUTDOWN_GRACE,
    )


async def serve_until_signalled(client: Client, agents: Iterable[Agent], queues: Sequence[str] = ()) -> None:
    """SIGTERM or Ctrl-C lets effects in flight finish, so that a deploy puts no call in doubt."""
    # Here and not in `serve`, or a test beside a running worker would want the same port.
    if address := client.settings.metrics_address:
        client = Client(await with_prometheus(client.temporal, address), client.settings)
    async with serve(client, agents, queues):
        await signalled()
        logger.info("Stopping, once the work in flight is done")


async def signalled() -> None:
    """The handlers stay, so that a second signal does not cut the shutdown short."""
    received = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, received.set)
    await received.wait()
