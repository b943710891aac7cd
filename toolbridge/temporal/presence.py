"""Telling a busy queue from one that no worker serves, and what its workers offer.

Temporal knows only when each worker last asked for work, and a full worker asks as seldom as a dead one.
So a worker also polls, every few seconds, a queue that never has work. Polls are not billed.
"""

import asyncio
import textwrap
import uuid
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Literal
from urllib.parse import quote, unquote

from cachetools import TTLCache
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import PollerInfo, TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest, PollActivityTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

Offered = Literal["agent", "tool", "queue", "store"]

_INTERVAL = 3.0
_GONE_AFTER = timedelta(seconds=8)
_IDENTITY_CHARS = 1000  # Temporal's limit
_CLOCK_QUEUE = "toolbridge.clock"

_skews: TTLCache[str, timedelta] = TTLCache(maxsize=100, ttl=60)


def _presence_of(queue: str) -> str:
    return f"{queue}.presence"


@asynccontextmanager
async def announcing(temporal: Client, queue: str, /, **offers: Iterable[str]) -> AsyncIterator[None]:
    """While the block runs, `is_served` is true of the queue. `offers` are names by their `Offered` kind."""

    async def keep_polling(identity: str) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_INTERVAL):
                    await _poll(temporal, _presence_of(queue), identity)
                    await asyncio.sleep(_INTERVAL)

    # A poller's identity is all that Temporal tells of it, so the names travel there.
    words = " ".join(f"{kind}={quote(name)}" for kind, names in offers.items() for name in sorted(set(names)))
    identities = textwrap.wrap(words, _IDENTITY_CHARS, break_on_hyphens=False) or [temporal.identity]
    polling = [asyncio.create_task(keep_polling(identity)) for identity in identities]
    try:
        yield
    finally:
        for task in polling:
            task.cancel()


async def is_served(temporal: Client, queue: str) -> bool:
    """Whether a worker has been alive on the queue in the last few seconds, busy or not."""
    return bool(await _alive(temporal, queue))


async def _alive(temporal: Client, queue: str) -> Sequence[PollerInfo]:
    if not (pollers := await _pollers(temporal, _presence_of(queue))):
        return []
    since = await server_time(temporal) - _GONE_AFTER
    return [poller for poller in pollers if poller.last_access_time.ToDatetime(UTC) > since]


async def server_time(temporal: Client) -> datetime:
    """The time by Temporal's clock, which is the one to compare with the times that Temporal gives."""
    server = temporal.service_client.config.target_host
    if (skew := _skews.get(server)) is None:
        skew = _skews[server] = await _measure_skew(temporal)
    return datetime.now(UTC) + skew


async def _measure_skew(temporal: Client) -> timedelta:
    """No call gives the server's time, but it stamps each poll. A client that may not poll gets zero."""
    identity = uuid.uuid4().hex
    polling = asyncio.create_task(_poll(temporal, _CLOCK_QUEUE, identity))
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_INTERVAL):
                while not polling.done():
                    await asyncio.sleep(0.02)
                    for poller in await _pollers(temporal, _CLOCK_QUEUE):
                        if poller.identity == identity:
                            return poller.last_access_time.ToDatetime(UTC) - datetime.now(UTC)
    finally:
        polling.cancel()
    return timedelta(0)


async def offered(temporal: Client, queue: str, kind: Offered, *, now: bool = False) -> set[str]:
    """What the queue's workers have announced in the last five minutes; with `now`, those that are up."""
    pollers = await (_alive(temporal, queue) if now else _pollers(temporal, _presence_of(queue)))
    words = (word for poller in pollers for word in poller.identity.split())
    return {unquote(word.partition("=")[2]) for word in words if word.startswith(f"{kind}=")}


async def _poll(temporal: Client, queue: str, identity: str) -> None:
    request = PollActivityTaskQueueRequest(
        namespace=temporal.namespace, task_queue=TaskQueue(name=queue), identity=identity
    )
    with suppress(RPCError):
        await temporal.workflow_service.poll_activity_task_queue(request)


async def _pollers(temporal: Client, queue: str) -> Sequence[PollerInfo]:
    request = DescribeTaskQueueRequest(
        namespace=temporal.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    return (await temporal.workflow_service.describe_task_queue(request, retry=True)).pollers
