"""Whether Temporal and the workers answer, and what to tell a caller when they do not."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self, TypeVar

from cachetools import TTLCache
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.errors import NoSuchRun, ToolbridgeError, Unreachable
from toolbridge.temporal.presence import is_served

logger = logging.getLogger("toolbridge")

T = TypeVar("T")
LONGEST_OUTAGE_SECONDS = 120
_NO_ANSWER = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
)
# A thousand waiting callers in one process need not each ask.
_served: TTLCache[tuple[str, str, str], bool] = TTLCache(maxsize=1000, ttl=1)


def unreachable(address: str) -> Unreachable:
    return Unreachable(
        f"Temporal does not answer at {address}. Start it with `toolbridge dev`, or set TEMPORAL_ADDRESS."
    )


def no_such_run(id: str) -> NoSuchRun:
    return NoSuchRun(f"There is no run {id!r}. `toolbridge list` shows recent ones.")


@contextmanager
def explained(temporal: Client, run_id: str | None = None) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status in _NO_ANSWER:
            raise unreachable(temporal.service_client.config.target_host) from error
        if error.status is RPCStatusCode.NOT_FOUND and run_id and not error.message.startswith("Namespace"):
            raise no_such_run(run_id) from None
        raise ToolbridgeError(f"Temporal refused: {error.message}") from error


async def through_outages(temporal: Client, wait: Callable[[], Awaitable[T]]) -> T:
    """A run goes on while Temporal is away, so whoever waits for it goes on waiting too."""
    while True:
        try:
            return await wait()
        except RPCError as error:
            await wait_out(temporal, error)


async def wait_out(temporal: Client, error: RPCError) -> None:
    """Raises the error, unless it was an outage and that has ended."""
    if error.status not in _NO_ANSWER or not await _comes_back(temporal):
        raise error


async def _comes_back(temporal: Client) -> bool:
    logger.warning("Temporal does not answer. Waiting up to %d seconds for it.", LONGEST_OUTAGE_SECONDS)
    with suppress(TimeoutError):
        async with asyncio.timeout(LONGEST_OUTAGE_SECONDS):
            while True:
                await asyncio.sleep(1)
                with suppress(RPCError):
                    await temporal.workflow_service.get_system_info(GetSystemInfoRequest())
                    return True
    return False


async def are_serving(temporal: Client, queue: str) -> bool:
    key = temporal.service_client.config.target_host, temporal.namespace, queue
    if (served := _served.get(key)) is None:
        served = _served[key] = await is_served(temporal, queue)
    return served


@dataclass(frozen=True)
class Stall:
    text: str
    busy: bool = False

    @classmethod
    def of_absent(cls, queue: str) -> Self:
        return cls(
            f"No worker is taking work from the queue {queue!r}. Start one with `toolbridge worker APP`."
        )

    @classmethod
    def of_busy(cls, queue: str) -> Self:
        return cls(f"The workers on the queue {queue!r} are busy. The run keeps its place.", busy=True)

    @classmethod
    def of_failing(cls) -> Self:
        return cls("The workers fail on this run. Their logs say why; a missing encryption key is one cause.")
