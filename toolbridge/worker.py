"""Serving agents and their tools on Temporal task queues."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio.worker import Worker

from toolbridge.activities.heartbeat import LIVE_INTERVAL
from toolbridge.activities.model import ModelActivities
from toolbridge.activities.review import ReviewActivities
from toolbridge.activities.roster import Roster
from toolbridge.activities.tool import ToolActivities
from toolbridge.agent import Agent
from toolbridge.attributes import ensure_attributes
from toolbridge.client.client import Client
from toolbridge.errors import ToolbridgeError
from toolbridge.workflows.run import AgentRun

logger = logging.getLogger(__name__)

# After this, model turns and reads are given up to another worker. Effects in flight are always waited for.
_SHUTDOWN_GRACE = timedelta(seconds=10)


@asynccontextmanager
async def serve(
    client: Client, agents: Iterable[Agent], queues: Sequence[str] = ()
) -> AsyncIterator[list[str]]:
    """Serve the agents while the block runs, on all of their queues or only the named ones."""
    roster = Roster(agents, client._settings)
    served = list(dict.fromkeys(queues)) or roster.queues
    if unknown := [queue for queue in [*served, *roster.settings.rate_limits] if queue not in roster.queues]:
        raise ToolbridgeError(
            f"Nothing runs on the queue {unknown[0]!r}. The queues are: {', '.join(roster.queues)}."
        )
    models = ModelActivities(roster) if roster.settings.task_queue in served else None
    async with AsyncExitStack() as stack:
        if models:
            stack.push_async_callback(models.close)
        for resource in {tool._resource for agent in roster.agents.values() for tool in agent.tools}:
            if resource:
                await stack.enter_async_context(resource)
        await ensure_attributes(client.temporal)
        workers = [_worker(client, roster, queue, models) for queue in served]
        async with _running(workers):
            logger.info("Serving %s on %s", ", ".join(roster.agents), ", ".join(served))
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


def activities_on(queue: str, roster: Roster, models: ModelActivities | None) -> list[Callable[..., Any]]:
    tools = ToolActivities(roster)
    activities: list[Callable[..., Any]] = [tools.reconcile, *map(tools.named, roster.tool_names(queue))]
    if models and queue == roster.settings.task_queue:
        reviews = ReviewActivities(roster)
        activities += [models.settings, models.turn, reviews.review, reviews.notify]
    return activities


def _worker(client: Client, roster: Roster, queue: str, models: ModelActivities | None) -> Worker:
    settings = roster.settings
    rate = settings.rate_limits.get(queue)
    return Worker(
        client.temporal,
        task_queue=queue,
        workflows=[AgentRun] if queue == settings.task_queue else [],
        activities=activities_on(queue, roster, models),
        max_concurrent_activities=settings.concurrency,
        max_cached_workflows=settings.cached_runs,
        max_task_queue_activities_per_second=rate,
        disable_eager_activity_execution=rate
        is not None,  # an eager activity bypasses the queue and its limit
        # These two, with the heartbeat timeout, decide how soon another worker takes over from a dead one.
        max_heartbeat_throttle_interval=timedelta(seconds=LIVE_INTERVAL),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        graceful_shutdown_timeout=_SHUTDOWN_GRACE,
    )


async def serve_until_signalled(client: Client, agents: Iterable[Agent], queues: Sequence[str] = ()) -> None:
    """SIGTERM or Ctrl-C lets effects in flight finish, so that a deploy puts no call in doubt."""
    async with serve(client, agents, queues):
        await signalled()
        logger.info("Stopping, once the work in flight is done")


async def signalled() -> None:
    """The handlers stay, so that a second signal does not cut the shutdown short."""
    received = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, received.set)
    await received.wait()
