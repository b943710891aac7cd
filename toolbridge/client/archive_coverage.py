"""What the archive is being given. The workers write it, so their settings decide, and not the reader's."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from temporalio.service import RPCError

from toolbridge.store.objects import fingerprint
from toolbridge.temporal.presence import offered

from .client import Client

_PATIENCE_SECONDS = 2  # the archive can be read with no Temporal, so this must not hold it up


@dataclass(frozen=True)
class Coverage:
    known: bool = False
    """Whether any worker was there to tell."""
    gap: str | None = None
    """Which calls are not reaching this process's store."""


async def archive_coverage(client: Client) -> Coverage:
    queue, stores = client.settings.task_queue, set[str]()
    with suppress(RPCError, TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            stores = await offered(client.temporal, queue, "store", now=True)
    none, ours = fingerprint(None), fingerprint(client.settings.store)
    who, gap = f"{'The' if len(stores) == 1 else 'Some'} workers on the queue {queue!r}", None
    if none in stores:
        gap = f"{who} have no TOOLBRIDGE_STORE, so their calls are not being archived."
    elif stores and ours == none:
        gap = f"{who} archive their calls. To read them, give this process their TOOLBRIDGE_STORE."
    elif stores - {ours}:
        gap = (
            f"{who} have another TOOLBRIDGE_STORE. Unless it leads to the same place as this one, "
            "their calls are not listed here."
        )
    return Coverage(known=bool(stores), gap=gap)
