"""Open requests across runs, the soonest due first. Visibility can filter and count, but cannot sort."""

import asyncio
import math
from collections.abc import MutableMapping
from datetime import datetime, timedelta

from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.client import Client

from toolbridge.client.reading.execution import Execution
from toolbridge.errors import Incomplete, UnreadableRun
from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.decisions import Request
from toolbridge.records.runs import About, OpenRequests
from toolbridge.records.status import Summary
from toolbridge.records.tenants import Reach
from toolbridge.workflows.run.workflow import AgentRun

from .filters import RequestFilter
from .listing import listed, memo, query_for, rows

Known = MutableMapping[tuple[str, bytes], list[Request]]
"""A run's requests by its run ID and its memo, for a caller that reads the inbox again and again."""

_WAITING = f"{names.IS_OPEN} AND {names.WAITING_ATTRIBUTE} IN ('approval', 'in_doubt')"
_SPARE_ROWS = 75  # reading this many more costs about as much as narrowing further
_MOST_COUNTS = 20


def position(request: Request) -> str:
    """Sorts as the inbox does. A page that begins after one does not move when others are decided."""
    due, place = request.expires_at or request.opened_at, int(request.call_id.split("-")[1])
    return f"{due:%Y%m%d%H%M%S%f}-{digest(request.workflow_id)[:8]}-{place:03}"


async def pending(
    temporal: Client, reach: Reach, wanted: RequestFilter, after: str, limit: int | None, offset: int
) -> list[Request]:
    end = None if limit is None else offset + limit
    # With no filter, the first n requests all belong to the n runs that are due first.
    runs = end if wanted == RequestFilter() and not after else None
    found, unreadable = await requests_of_soonest(temporal, reach, runs, {})
    if unreadable and runs is not None:  # they took the places of runs that can be read
        found, unreadable_among_all = await requests_of_soonest(temporal, reach, None, {})
        unreadable |= unreadable_among_all
    page = [request for request in found if wanted.fits(request) and position(request) > after][offset:end]
    if unreadable:
        raise Incomplete(unreadable, page)
    return page


async def handoffs(temporal: Client, reach: Reach) -> list[Summary]:
    where = f"{names.IS_OPEN} AND {names.WAITING_ATTRIBUTE} = '{names.STAFF}'"
    runs = [await listed(temporal, info) async for info in rows(temporal, reach, where)]
    return sorted((run for run in runs if run.takeover or run.unreadable), key=_place_in_queue)


def _place_in_queue(run: Summary) -> tuple[bool, datetime]:
    return (run.takeover.holder is not None, run.takeover.since) if run.takeover else (False, run.started_at)


async def requests_of_soonest(
    temporal: Client, reach: Reach, runs: int | None, known: Known
) -> tuple[list[Request], dict[str, str]]:
    """The requests of that many runs, or of all, in order. With them comes why any run could not be read."""
    waiting = sorted(await _soonest(temporal, reach, runs), key=_due)[:runs]
    queries = asyncio.Semaphore(16)
    unreadable: dict[str, str] = {}

    async def requests_of(info: WorkflowExecutionInfo) -> list[Request]:
        stored = info.memo.fields.get(names.REQUESTS_MEMO)
        key = info.execution.run_id, stored.data if stored else b""
        if (requests := known.get(key)) is None:
            try:
                requests = known[key] = await _read(temporal, info, queries)
            except UnreadableRun as cause:
                unreadable[info.execution.workflow_id] = str(cause)
        return requests or []

    found = {r.id: r for requests in await asyncio.gather(*map(requests_of, waiting)) for r in requests}
    return sorted(found.values(), key=position), unreadable


async def _read(temporal: Client, info: WorkflowExecutionInfo, queries: asyncio.Semaphore) -> list[Request]:
    shown = await memo(temporal, info.memo, names.REQUESTS_MEMO, OpenRequests)
    if shown and not shown.complete:
        async with queries:
            run = info.execution
            shown = await Execution(temporal, run.workflow_id, run.run_id, info.task_queue).ask(
                AgentRun.requests
            )
    requests = [r for r in (shown.requests if shown else ()) if r.workflow_id == info.execution.workflow_id]
    # Format 1 did not put the context in a request.
    if requests and requests[0].context is None:
        about = await memo(temporal, info.memo, names.ABOUT_MEMO, About)
        for request in requests:
            request.context = (about and about.context) or None
    return requests


async def _soonest(temporal: Client, reach: Reach, wanted: int | None) -> list[WorkflowExecutionInfo]:
    """Waiting runs, among them the `wanted` that are due first."""
    if wanted is not None:
        sample = []
        async for info in rows(temporal, reach, _WAITING, page_size=min(wanted + _SPARE_ROWS, 1000)):
            sample.append(info)
            if len(sample) >= wanted + _SPARE_ROWS:
                break
        else:
            return sample
        where = await _narrowed(temporal, reach, wanted, max(map(_due, sample)))
        found = [info async for info in rows(temporal, reach, where)]
        if len(found) >= wanted:  # else some were decided since they were counted
            return found
    return [info async for info in rows(temporal, reach, _WAITING)]


async def _narrowed(temporal: Client, reach: Reach, wanted: int, late: datetime) -> str:
    """Bisect for an earlier time by which enough runs are due, since counting is far cheaper than listing."""
    where = _due_by(late)
    near, far = 1e-3, 1e9  # seconds before `late`
    for _ in range(_MOST_COUNTS):
        back = math.sqrt(near * far)
        trial = _due_by(late - timedelta(seconds=back))
        count = (await temporal.count_workflows(query_for(reach, trial))).count
        if count < wanted:
            far = back
            continue
        near, where = back, trial
        if count <= wanted + _SPARE_ROWS:
            break
    return where


def _due_by(time: datetime) -> str:
    return f"{_WAITING} AND {names.EXPIRES_ATTRIBUTE} <= '{time.isoformat()}'"


def _due(info: WorkflowExecutionInfo) -> datetime:
    written = info.search_attributes.indexed_fields[names.EXPIRES_ATTRIBUTE].data
    return datetime.fromisoformat(written.decode().strip('"'))
