"""Serving agents and their tools on Temporal task queues."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta

from temporalio.worker import (
    FixedSizeSlotSupplier,
    PollerBehaviorSimpleMaximum,
    UnsandboxedWorkflowRunner,
    Worker,
    WorkerTuner,
)

from toolbridge.activities.runtime.heartbeat import TEXT_INTERVAL
from toolbridge.activities.runtime.registry import Registry
from toolbridge.agent import Agent
from toolbridge.client.availability import explained
from toolbridge.client.client import Client
from toolbridge.errors import ToolbridgeError
from toolbridge.telemetry.metrics import with_prometheus
from toolbridge.temporal.attributes import ensure_attributes

from .loop_watch import watching_loop
from .queue_worker import QueueWorker
from .sdk_workarounds import DroppingOvertakenRuns
from .slots import Admission, WorkflowSlots

logger = logging.getLogger(__name__)

_DEFAULT_SLOTS = 100
# After this, model turns and reads are given up to another worker. Effects in flight are always waited for.
# A turn that is given up is billed twice, so it is nearly all of the 30 seconds that Kubernetes allows.
_SHUTDOWN_GRACE = timedelta(seconds=25)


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
    polled = [*served, *([registry.calls_queue] if registry.settings.task_queue in served else [])]
    queue_workers = [QueueWorker(client.temporal, registry, queue) for queue in polled]
    with explained(client.temporal):
        await ensure_attributes(client.temporal)
    async with AsyncExitStack() as stack:
        for queue_worker in queue_workers:
            await stack.enter_async_context(queue_worker.opened())
        stack.enter_context(watching_loop())
        async with _running([_worker(client, queue_worker) for queue_worker in queue_workers]):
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


def _worker(client: Client, served: QueueWorker) -> Worker:
    settings = client.settings
    rate = settings.rate_limits.get(served.declared_queue)
    fixed, workflows = FixedSizeSlotSupplier(_DEFAULT_SLOTS), WorkflowSlots()
    # A model turn loads the event loop. A tool loads what is downstream, so tools are counted.
    activities = (
        Admission(most=settings.concurrency, load=workflows)
        if served.workflows
        else Admission(most=settings.concurrency or _DEFAULT_SLOTS)
    )
    return Worker(
        client.temporal,
        task_queue=served.queue,
        workflows=served.workflows,
        unsandboxed_workflow_runner=DroppingOvertakenRuns(UnsandboxedWorkflowRunner()),
        activities=served.activities,
        interceptors=[activities, *served.interceptors(admission=activities)],
        tuner=WorkerTuner.create_composite(
            workflow_supplier=workflows,
            activity_supplier=activities,
            local_activity_supplier=fixed,
            nexus_supplier=fixed,
        ),
        max_cached_workflows=settings.cached_runs,
        # A task that finds no poll waiting costs the server a write to the queue's backlog.
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(20),
        max_task_queue_activities_per_second=rate,
        # An eager activity bypasses the queue and its limit.
        disable_eager_activity_execution=rate is not None,
        # These two, with the heartbeat timeout, decide how soon another worker takes over from a dead one.
        max_heartbeat_throttle_interval=timedelta(seconds=TEXT_INTERVAL),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        graceful_shutdown_timeout=_SHUTDOWN_GRACE,
    )


async def serve_until_signalled(client: Client, agents: Iterable[Agent], queues: Sequence[str] = ()) -> None:
    """SIGTERM or Ctrl-C lets effects in flight finish, so that a deploy puts no call in doubt."""
    # Here and not in `serve`, or a test beside a running worker would want the same port.
    if address := client.settings.metrics_address:
        client = Client(await with_prometheus(client.temporal, address), client.settings)
    async with serve(client, agents, queues):
        _tune_interpreter()
        await signalled()
        logger.info("Stopping, once the work in flight is done")


def _tune_interpreter() -> None:
    """Only in a process of our own. A task passes among several threads, and each must wait for the GIL."""
    sys.setswitchinterval(0.001)
    gc.freeze()  # searching the vendors' SDKs for garbage stops every run for up to half a second
    gc.set_threshold(10_000)


async def signalled() -> None:
    """The handlers stay, so that a second signal does not cut the shutdown short."""
    received = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, received.set)
    await received.wait()
