"""All that the console reads from Temporal, once for all of its viewers."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from copy import copy
from datetime import date
from typing import TypeVar

from cachetools import TTLCache
from temporalio.client import Client as TemporalClient

from toolbridge.client.availability import are_serving, explained
from toolbridge.client.client import Client
from toolbridge.client.reading import history_tail
from toolbridge.client.reading.status import (
    combined,
    own_backlog,
    own_status,
    progress_of,
    with_runs_above,
    with_runs_below,
)
from toolbridge.client.reading.watch import Snapshot, snapshot
from toolbridge.client.search import inbox, listing
from toolbridge.client.search.filters import RequestFilter, RunFilter
from toolbridge.client.search.keys import KeyFilter, find_keys, list_keys
from toolbridge.client.search.runs import Row, find_runs, scan
from toolbridge.errors import ToolbridgeError
from toolbridge.records.decisions import Request
from toolbridge.records.keys import HeldKey
from toolbridge.records.pauses import Pause
from toolbridge.records.quotas import QuotaUse
from toolbridge.records.status import Progress, Status, Summary
from toolbridge.records.tenants import EVERYONE, Reach
from toolbridge.temporal.presence import Offered, offered

from .shared_reads import SharedReads

T = TypeVar("T")


class Reader:
    def __init__(self, client: Client) -> None:
        self._client, self._temporal = client, client.temporal
        self._shared = SharedReads()
        self._requests: inbox.Known = TTLCache(maxsize=100_000, ttl=120)
        self._progress: TTLCache[str, Progress] = TTLCache(maxsize=1000, ttl=600)

    def through(self, client: Client) -> "Reader":
        """For a client that reaches less. What is shared is either kept by reach, or is one run's."""
        reader = copy(self)
        reader._client = client  # noqa: SLF001
        return reader

    def close(self) -> None:
        self._shared.close()

    async def inbox(self, wanted: RequestFilter) -> tuple[list[Request], dict[str, str]]:
        """Every open request that fits, and why any run could not be read. Everyone shares one list."""
        with explained(self._temporal):
            requests, unreadable = await self._shared.read(
                "inbox", lambda: inbox.requests_of_soonest(self._temporal, EVERYONE, None, self._requests)
            )
        reached = self._client.reach.has_run
        found = [request for request in requests if reached(request.workflow_id) and wanted.fits(request)]
        return found, {id: why for id, why in unreadable.items() if reached(id)}

    async def handoffs(self, *, optional: bool = False) -> list[Summary]:
        """Everyone shares one list."""
        with explained(self._temporal):
            chats = await self._shared.read(
                "handoffs", lambda: inbox.handoffs(self._temporal, EVERYONE), seconds=2, optional=optional
            )
        return [run for run in chats if self._client.reach.has_run(run.id)]

    async def runs(
        self, wanted: RunFilter, limit: int, offset: int, *, optional: bool = False
    ) -> listing.Found[Summary]:
        async def shared_scan(temporal: TemporalClient, reach: Reach, where: str, most: int) -> list[Row]:
            key = "scan", reach, where, most
            return await self._shared.read(key, lambda: scan(temporal, reach, where, most), optional=optional)

        reach = self._client.reach
        key = "runs", reach, wanted.model_dump_json(), limit, offset
        with explained(self._temporal):
            return await self._shared.read(
                key,
                lambda: find_runs(self._temporal, reach, wanted, limit, offset, shared_scan),
                optional=optional,
            )

    async def keys(self, wanted: KeyFilter, limit: int, offset: int) -> listing.Found[HeldKey]:
        temporal, settings, reach = self._temporal, self._client.settings, self._client.reach
        with explained(temporal):
            listed = await self._shared.read(
                ("keys", reach, wanted.scan), lambda: list_keys(temporal, settings, reach, wanted.scan)
            )
            return await find_keys(temporal, settings, reach, wanted, listed, limit, offset)

    async def costs(self, since: date | None, until: date | None = None) -> listing.Costs:
        key = "costs", self._client.reach, since, until
        return await self._shared.read(key, lambda: self._client.costs(since=since, until=until))

    async def limits(self) -> list[QuotaUse]:
        return await self._shared.read(("limits", self._client.reach), self._client.limits)

    async def pauses(self) -> list[Pause]:
        return await self._shared.read(("pauses", self._client.reach), self._client.pauses)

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
        status = await self._with_runs_above(seen, await self.of_run(seen, "status", own_status))
        return await with_runs_below(seen, status, lambda run: self.of_run(run, "progress", progress_of))

    async def as_it_is_now(self, run_id: str, request_id: str) -> tuple[Request | None, Status]:
        """A request from its own run, since the inbox lags. It is `None` if it is no longer open."""
        seen = await self.snapshot(run_id)
        status = await self._with_runs_above(seen, await self.of_run(seen, "status", own_status))
        return next((request for request in status.requests if request.id == request_id), None), status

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
