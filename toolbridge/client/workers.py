"""Whether workers serve a queue, and what to tell someone who waits for them."""

from dataclasses import dataclass
from typing import Self

from cachetools import TTLCache
from temporalio.client import Client

from toolbridge.temporal.presence import is_served

# A thousand waiting callers in one process need not each ask.
_served: TTLCache[tuple[str, str, str], bool] = TTLCache(maxsize=1000, ttl=1)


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
