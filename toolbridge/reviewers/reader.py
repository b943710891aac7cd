"""All that the console reads from Temporal, once for all of its viewers."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from datetime import date
from typing import TypeVar

from cachetools import TTLCache

from toolbridge.client.availability import are_serving, explained
from toolbridge.client.client import Client
from toolbridge.client.reading import history_tail
from toolbridge.client.reading.status import combined, own_backlog, own_status, progress_of, with_runs_above
from toolbridge.client.reading.watch import Snapshot, snapshot
from toolbridge.client.search import inbox, listing
from toolbridge.client.search.filters import RequestFilter, RunFilter
from toolbridge.errors import ToolbridgeError
from toolbridge.records.decisions import Request
from toolbridge.records.runs import Progress, Status, Summary
from toolbridge.temporal.presence import Offered, offered

from .shared_reads import SharedReads

T = TypeVar("T")


class Reader:
    def __init__(self, client: Client) -> None:
        self._client, self._temporal = client, client.temporal
        self._shared = SharedReads()
        self._requests: inbox.Known = TTLCache(maxsize=100_000, ttl=120)
        self._progress: TTLCache[str, Progress] = TTLCache(maxsize=1000, ttl=600)

    def close(self) -> None:
        self._shared.close()

    async def inbox(self, wanted: RequestFilter) -> tuple[list[Request], dict[str, str]]:
        """Every open request that fits, and why any run could not be read. All filters share one list."""
        with explained(self._temporal):
            requests, unreadable = await self._shared.read(
                "inbox", lambda: inbox.requests_of_soonest(self._temporal, None, self._requests)
            )
        return list(filter(wanted.fits, requests)), unreadable

    async def runs(
        self, wanted: RunFilter, limit: int, offset: int, *, optional: bool = False
    ) -> list[Summary]:
        key = "runs", wanted.model_dump_json(), limit, offset
        with explained(self._temporal):
            return await self._shared.read(
                key, lambda: listing.runs(self._temporal, wanted, limit, offset), optional=optional
            )

    async def costs(self, since: date | None) -> listing.Costs:
        return await self._shared.read(("costs", since), lambda: self._client.costs(since=since))

    async def offered(self, kind: Offered) -> set[str]:
        queue = self._client.settings.task_queue
        with explained(self._temporal):
            return await self._shared.read(kind, lambda: offered(self._temporal, queue, kind))

    async def unserved_queues(self) -> list[str]:
        queues = sorted({self._client.settings.task_queue, *await self.offered("queue")})
        with explained(self._temporal):
            return [queue for queue in queues if not await are_serving(self._temporal, queue)]

    async def snapshot(self, id: str) -> Snapshot:
        with explained(self._temporal, id):
            return await snapshot(self._temporal, self._client.run(id).id)

    async def summary(self, id: str) -> Summary:
        """Unlike a run's status, this asks no worker."""
        return await listing.summary(self._temporal, (await self.snapshot(id)).description.raw_info)

    async def status(self, seen: Snapshot) -> Status:
        return await self._with_runs_above(seen, await self.of_run(seen, "status", own_status))

    async def _with_runs_above(self, seen: Snapshot, status: Status) -> Status:
        backlog = await with_runs_above(
            seen, status.backlog, lambda run: self.of_run(run, "backlog", own_backlog)
        )
        return status.model_copy(update={"backlog": backlog})

    async def of_run(self, seen: Snapshot, what: Hashable, read: Callable[[Snapshot], Awaitable[T]]) -> T:
        """A run is asked again only once its history has grown."""
        with explained(self._temporal, seen.id):
            return await self._shared.read((seen.position, what), lambda: read(seen), seconds=300)

    async def around(self, request: Request) -> Status | None:
        """The run of a request in the inbox, as far as it is known within a second."""
        with suppress(ToolbridgeError):  # the request is still worth showing
            return await self._shared.read(("around", request.workflow_id), lambda: self._around(request))
        return None

    async def _around(self, request: Request) -> Status:
        seen = await self.snapshot(request.workflow_id)
        summary = await listing.summary(self._temporal, seen.description.raw_info)
        told_by_memo = summary.context is not None and not summary.chat and not request.prompt.endswith("…")
        if request.kind == "in_doubt" or not told_by_memo:  # else a query would be billed for nothing
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    self._progress[seen.id] = await self.of_run(seen, "progress", progress_of)
        unread = await self.of_run(seen, "unread", history_tail.unread)
        return await self._with_runs_above(
            seen, combined(summary, self._progress.get(seen.id) or Progress(), unread)
        )
