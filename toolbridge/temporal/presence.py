"""Telling a busy queue from one that no worker serves.

Temporal knows only when each worker last asked for work, and a full worker asks as seldom as a dead one.
So a worker also polls, every few seconds, a queue that never has work. Polls are not billed.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest, PollActivityTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

_INTERVAL = 3.0
_GONE_AFTER = timedelta(seconds=8)


def _presence_of(queue: str) -> TaskQueue:
    return TaskQueue(name=f"{queue}.presence")


@asynccontextmanager
async def announcing(temporal: Client, queue: str) -> AsyncIterator[None]:
    """While the block runs, `is_served` is true of the queue."""
    poll = PollActivityTaskQueueRequest(
        namespace=temporal.namespace, task_queue=_presence_of(queue), identity=temporal.identity
    )

    async def keep_polling() -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_INTERVAL):
                    with suppress(RPCError):
                        await temporal.workflow_service.poll_activity_task_queue(poll)
                    await asyncio.sleep(_INTERVAL)

    polling = asyncio.create_task(keep_polling())
    try:
        yield
    finally:
        polling.cancel()


async def is_served(temporal: Client, queue: str) -> bool:
    """Whether a worker has been alive on the queue in the last few seconds, busy or not."""
    for asked in (_presence_of(queue), TaskQueue(name=queue)):  # a released worker polls only the second
        request = DescribeTaskQueueRequest(
            namespace=temporal.namespace,
            task_queue=asked,
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        pollers = (await temporal.workflow_service.describe_task_queue(request, retry=True)).pollers
        if any(datetime.now(UTC) - p.last_access_time.ToDatetime(UTC) < _GONE_AFTER for p in pollers):
            return True
    return False
