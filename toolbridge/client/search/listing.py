"""Reading many runs at once from Temporal's visibility store. None of it needs a worker."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextvars import ContextVar
from datetime import UTC, date
from typing import TypeVar, cast

from pydantic import ValidationError
from temporalio.api.common.v1 import Memo
from temporalio.api.enums.v1 import WorkflowExecutionStatus as Status
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import ListWorkflowExecutionsRequest
from temporalio.client import Client
from temporalio.converter import decode_typed_search_attributes
from temporalio.service import RPCError

from toolbridge.errors import Incomplete, SearchUnavailable, UnreadableRun
from toolbridge.records import names
from toolbridge.records.base import Record, explain
from toolbridge.records.handoffs import Holding
from toolbridge.records.runs import About, OpenRequests, Title
from toolbridge.records.status import RunState, Summary
from toolbridge.records.tenants import Reach
from toolbridge.records.usage import SpendRow, SpendSheet
from toolbridge.temporal.attributes import is_unregistered, what_search_needs
from toolbridge.workflows.run import visibility

from .filters import LATEST

R = TypeVar("R", bound=Record)
T = TypeVar("T")

_STATES: dict[int, RunState] = {
    Status.WORKFLOW_EXECUTION_STATUS_COMPLETED: "completed",
    Status.WORKFLOW_EXECUTION_STATUS_FAILED: "failed",
    Status.WORKFLOW_EXECUTION_STATUS_TIMED_OUT: "failed",
    Status.WORKFLOW_EXECUTION_STATUS_CANCELED: "cancelled",
    Status.WORKFLOW_EXECUTION_STATUS_TERMINATED: "terminated",
}
pace: ContextVar[Callable[[], Awaitable[None]] | None] = ContextVar("pace", default=None)
"""Awaited before each page of rows, by a caller that rations its visibility calls."""


class Found(list[T]):
    caveat: str | None = None
    """Where the search could not look, if there is such a place."""
    scan_more: int | None = None
    """Set if a larger `scan`, such as this one, would look further."""


def query_for(reach: Reach, where: str, workflow: str = names.WORKFLOW) -> str:
    return " AND ".join(filter(None, [f"WorkflowType = '{workflow}'", reach.clause, where]))


async def rows(
    temporal: Client, reach: Reach, where: str, page_size: int = 1000, *, workflow: str = names.WORKFLOW
) -> AsyncGenerator[WorkflowExecutionInfo, None]:
    """Raw rows, since the SDK's own iterator decodes every row's attributes whether or not it is used."""
    query = query_for(reach, where, workflow)
    request = ListWorkflowExecutionsRequest(namespace=temporal.namespace, query=query, page_size=page_size)
    while True:
        if wait_for_turn := pace.get():
            await wait_for_turn()
        try:
            page = await temporal.workflow_service.list_workflow_executions(request, retry=True)
        except RPCError as error:
            if not is_unregistered(error):
                raise
            if names.INDEX_ATTRIBUTE in error.message:
                raise SearchUnavailable(what_search_needs(temporal.namespace)) from None
            return  # nothing has ever run here
        for info in page.executions:
            if reach.has_run(info.execution.workflow_id):
                yield info
        if not page.next_page_token:
            return
        request.next_page_token = page.next_page_token


async def memo(temporal: Client, stored: Memo, name: str, kind: type[R]) -> R | None:
    if name not in stored.fields:
        return None
    try:
        value: R = (await temporal.data_converter.decode([stored.fields[name]], [kind]))[0]
    except ValidationError as error:
        if name in (names.ABOUT_MEMO, names.TITLE_MEMO):  # a run that is started by hand may have such a note
            return None
        raise UnreadableRun(
            f"This run's memo {name!r} is not as toolbridge writes it: {explain(error)}"
        ) from None
    return value


async def readable_part(asked: Awaitable[T]) -> tuple[T, Incomplete | None]:
    """For people, who can be shown the rest beside what it lacks."""
    try:
        return await asked, None
    except Incomplete as lack:
        return cast(T, lack.readable), lack


async def summary(temporal: Client, info: WorkflowExecutionInfo) -> Summary:
    about = await memo(temporal, info.memo, names.ABOUT_MEMO, About)
    run = _summary(info, about, await memo(temporal, info.memo, names.SPEND_MEMO, SpendSheet))
    if title := await memo(temporal, info.memo, names.TITLE_MEMO, Title):
        run.title = title.text
    if holding := await memo(temporal, info.memo, names.HOLDING_MEMO, Holding):
        run.handed_to, run.takeover = holding.handed_to, None if run.closed_at else holding.takeover
    if run.state == "waiting" and (
        awaited := await memo(temporal, info.memo, names.REQUESTS_MEMO, OpenRequests)
    ):
        run.waits = awaited.waits or []
    return run


async def listed(temporal: Client, info: WorkflowExecutionInfo) -> Summary:
    try:
        return await summary(temporal, info)
    except UnreadableRun as cause:  # one such run must not hide all the others
        return _summary(info, None, None).model_copy(update={"unreadable": str(cause)})


def _summary(info: WorkflowExecutionInfo, about: About | None, sheet: SpendSheet | None) -> Summary:
    attributes = decode_typed_search_attributes(info.search_attributes)
    state = _STATES.get(info.status) or ("waiting" if attributes.get(visibility.WAITING) else "running")
    return Summary.model_validate(
        {
            "id": info.execution.workflow_id,
            "agent": about.agent if about else attributes.get(visibility.AGENT) or "",
            "title": about.title if about else "",
            "chat": bool(about and about.chat),
            "state": state,
            "stopped": attributes.get(visibility.ENDING) if state in ("completed", "running") else None,
            "started_at": info.start_time.ToDatetime(UTC),
            "started_by": about.by if about else None,
            "parent": about.parent if about else None,
            "closed_at": info.close_time.ToDatetime(UTC) if info.HasField("close_time") else None,
            "spend": (sheet or SpendSheet()).total,
            "own_spend": (sheet or SpendSheet()).own,
            "partial": _is_partial(info) or attributes.get(visibility.WAITING) == names.SUBAGENT,
            "context": about.context if about else None,
        }
    )


def _is_partial(info: WorkflowExecutionInfo) -> bool:
    """A run writes what it has spent when it waits for a person and when it ends by itself."""
    written = info.search_attributes.indexed_fields
    marks = names.WAITING_ATTRIBUTE, names.ENDING_ATTRIBUTE
    return not any(name in written and written[name].data.startswith(b'"') for name in marks)


class Costs(list[SpendRow]):
    partial_runs = 0
    """How many runs may have spent more than the rows say: those that are `partial`, or were reset."""


async def costs(temporal: Client, reach: Reach, since: date | None, until: date | None = None) -> Costs:
    where = LATEST
    if since:
        where += f" AND ({names.IS_OPEN} OR CloseTime >= '{since:%Y-%m-%d}T00:00:00Z')"
    found = Costs()
    totals: dict[tuple[str, str, str], SpendRow] = {}
    counted: set[str] = set()
    partial: set[str] = set()
    unreadable: dict[str, str] = {}
    async for info in rows(temporal, reach, where):
        id = info.execution.workflow_id
        if id in counted or _is_partial(info):
            partial.add(id)
        if id in counted:  # the twin that a reset left shares some of its turns, and had others
            continue
        counted.add(id)
        try:
            sheet = await memo(temporal, info.memo, names.SPEND_MEMO, SpendSheet) or SpendSheet()
        except UnreadableRun as cause:
            unreadable[id] = str(cause)
            continue
        if sheet.reset:
            partial.add(id)
        for row in sheet.rows:
            row.spend.reset = sheet.reset
            if (since or date.min).isoformat() <= row.day <= (until or date.max).isoformat():
                total = totals.setdefault((row.day, row.agent, row.model), row)
                if total is not row:
                    total.spend += row.spend
    found.partial_runs = len(partial)
    found += [totals[key] for key in sorted(totals)]
    if unreadable:
        raise Incomplete(unreadable, found)
    return found
