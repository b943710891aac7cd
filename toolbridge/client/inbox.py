"""Open requests across runs, the soonest due first. Visibility can filter and count, but cannot sort."""

import asyncio
import math
from datetime import datetime, timedelta

from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.client import Client

from toolbridge.errors import Incomplete, UnreadableRun
from toolbridge.records import names
from toolbridge.records.decisions import OpenRequests, Request
from toolbridge.workflows.run import AgentRun

from .execution import Execution
from .listing import FILTERS, memo, query_for, rows

_WAITING = FILTERS["waiting"]
_SPARE_ROWS = 75  # reading this many more costs about as much as narrowing further
_MOST_COUNTS = 20


async def pending(temporal: Client, limit: int | None, offset: int) -> list[Request]:
    end = None if limit is None else offset + limit
    found, unreadable = await _requests_of_soonest(temporal, end)
    if not unreadable:
        return found[offset:end]
    if end is not None:  # they took the places of runs that can be read
        found, unreadable_among_all = await _requests_of_soonest(temporal, None)
        unreadable |= unreadable_among_all
    raise Incomplete(unreadable, found[offset:end])


async def _requests_of_soonest(temporal: Client, runs: int | None) -> tuple[list[Request], dict[str, str]]:
    """The first n requests lie within the first n runs. With them comes why any run could not be read."""
    waiting = sorted(await _soonest(temporal, runs), key=_due)[:runs]
    queries = asyncio.Semaphore(16)
    unreadable: dict[str, str] = {}

    async def requests_of(info: WorkflowExecutionInfo) -> list[Request]:
        id = info.execution.workflow_id
        try:
            shown = await memo(temporal, info.memo, names.REQUESTS_MEMO, OpenRequests)
            if shown and not shown.complete:
                async with queries:
                    execution = Execution(temporal, id, info.execution.run_id, closed=False)
                    shown = await execution.ask(AgentRun.requests)
        except UnreadableRun as cause:
            unreadable[id] = str(cause)
            return []
        return shown.requests if shown else []

    found = {r.id: r for requests in await asyncio.gather(*map(requests_of, waiting)) for r in requests}
    return sorted(found.values(), key=lambda request: request.expires_at or request.opened_at), unreadable


async def _soonest(temporal: Client, wanted: int | None) -> list[WorkflowExecutionInfo]:
    """Waiting runs, among them the `wanted` that are due first."""
    if wanted is not None:
        sample = []
        async for info in rows(temporal, _WAITING, page_size=min(wanted + _SPARE_ROWS, 1000)):
            sample.append(info)
            if len(sample) >= wanted + _SPARE_ROWS:
                break
        else:
            return sample
        where = await _narrowed(temporal, wanted, max(map(_due, sample)))
        found = [info async for info in rows(temporal, where)]
        if len(found) >= wanted:  # else some were decided since they were counted
            return found
    return [info async for info in rows(temporal, _WAITING)]


async def _narrowed(temporal: Client, wanted: int, late: datetime) -> str:
    """Bisect for an earlier time by which enough runs are due, since counting is far cheaper than listing."""
    where = _due_by(late)
    near, far = 1e-3, 1e9  # seconds before `late`
    for _ in range(_MOST_COUNTS):
        back = math.sqrt(near * far)
        trial = _due_by(late - timedelta(seconds=back))
        count = (await temporal.count_workflows(query_for(trial))).count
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
