"""Reading many runs at once from Temporal's visibility store. None of it needs a worker."""

import re
from collections.abc import AsyncIterator
from datetime import UTC, date
from typing import TypeVar

from temporalio.api.enums.v1 import WorkflowExecutionStatus as Status
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import ListWorkflowExecutionsRequest
from temporalio.client import Client
from temporalio.converter import decode_typed_search_attributes
from temporalio.service import RPCError

from toolbridge.attributes import is_unregistered
from toolbridge.errors import MissingKey, ToolbridgeError
from toolbridge.records import names
from toolbridge.records.base import Record
from toolbridge.records.runs import About, RunState, SpendRow, SpendSheet, Summary
from toolbridge.workflows import showcase

R = TypeVar("R", bound=Record)

FILTERS: dict[RunState, str] = {
    "running": f"ExecutionStatus = 'Running' AND {names.WAITING_ATTRIBUTE} IS NULL",
    "waiting": f"ExecutionStatus = 'Running' AND {names.WAITING_ATTRIBUTE} IS NOT NULL",
    "completed": "ExecutionStatus = 'Completed'",
    "failed": "ExecutionStatus IN ('Failed', 'TimedOut')",
    "cancelled": "ExecutionStatus = 'Canceled'",
    "terminated": "ExecutionStatus = 'Terminated'",
}
_STATES: dict[int, RunState] = {
    Status.WORKFLOW_EXECUTION_STATUS_COMPLETED: "completed",
    Status.WORKFLOW_EXECUTION_STATUS_FAILED: "failed",
    Status.WORKFLOW_EXECUTION_STATUS_TIMED_OUT: "failed",
    Status.WORKFLOW_EXECUTION_STATUS_CANCELED: "cancelled",
    Status.WORKFLOW_EXECUTION_STATUS_TERMINATED: "terminated",
}
_LATEST = "ExecutionStatus != 'ContinuedAsNew'"


def query_for(where: str) -> str:
    return f"WorkflowType = '{names.WORKFLOW}' AND {where}"


async def rows(temporal: Client, where: str, page_size: int = 1000) -> AsyncIterator[WorkflowExecutionInfo]:
    """Raw rows, since the SDK's own iterator decodes every row's attributes whether or not it is used."""
    query = query_for(where)
    request = ListWorkflowExecutionsRequest(namespace=temporal.namespace, query=query, page_size=page_size)
    while True:
        try:
            page = await temporal.workflow_service.list_workflow_executions(request, retry=True)
        except RPCError as error:
            if is_unregistered(error):  # nothing has ever run here
                return
            raise
        for info in page.executions:
            yield info
        if not page.next_page_token:
            return
        request.next_page_token = page.next_page_token


async def memo(temporal: Client, info: WorkflowExecutionInfo, name: str, kind: type[R]) -> R | None:
    if name not in info.memo.fields:
        return None
    value: R = (await temporal.data_converter.decode([info.memo.fields[name]], [kind]))[0]
    return value


async def summary(temporal: Client, info: WorkflowExecutionInfo) -> Summary:
    try:
        about = await memo(temporal, info, names.ABOUT_MEMO, About)
    except MissingKey:  # one run that a stray client started must not hide all the others
        about = None
    sheet = await memo(temporal, info, names.SPEND_MEMO, SpendSheet) or SpendSheet()
    attributes = decode_typed_search_attributes(info.search_attributes)
    state = _STATES.get(info.status) or ("waiting" if attributes.get(showcase.WAITING) else "running")
    return Summary.model_validate(
        {
            "id": info.execution.workflow_id,
            "agent": about.agent if about else attributes.get(showcase.AGENT) or "",
            "title": about.title if about else "",
            "chat": bool(about and about.chat),
            "state": state,
            "stopped": attributes.get(showcase.ENDING) if state == "completed" else None,
            "started_at": info.start_time.ToDatetime(UTC),
            "closed_at": info.close_time.ToDatetime(UTC) if info.HasField("close_time") else None,
            "spend": sheet.total,
        }
    )


async def runs(
    temporal: Client, agent: str | None, state: RunState | None, limit: int, offset: int
) -> list[Summary]:
    if state is not None and state not in FILTERS:
        raise ToolbridgeError(f"A run's state is one of {', '.join(FILTERS)}, not {state!r}.")
    where = FILTERS[state] if state else _LATEST
    if agent is not None:
        if not re.fullmatch(names.AGENT_NAME, agent):
            return []
        where += f" AND {names.AGENT_ATTRIBUTE} = '{agent}'"
    latest: dict[str, WorkflowExecutionInfo] = {}
    async for info in rows(temporal, where, page_size=min(offset + limit + 1, 1000)):
        latest.setdefault(info.execution.workflow_id, info)  # a reset leaves an older twin
        if len(latest) >= offset + limit:
            break
    return [await summary(temporal, info) for info in list(latest.values())[offset:]]


async def costs(temporal: Client, since: date | None) -> list[SpendRow]:
    where = _LATEST
    if since:
        where += f" AND (ExecutionStatus = 'Running' OR CloseTime >= '{since:%Y-%m-%d}T00:00:00Z')"
    totals: dict[tuple[str, str, str], SpendRow] = {}
    counted: set[str] = set()
    async for info in rows(temporal, where):
        if info.execution.workflow_id in counted:  # the twin that a reset left has the same turns
            continue
        counted.add(info.execution.workflow_id)
        sheet = await memo(temporal, info, names.SPEND_MEMO, SpendSheet) or SpendSheet()
        for row in sheet.rows:
            if since is None or row.day >= since.isoformat():
                total = totals.setdefault((row.day, row.agent, row.model), row)
                if total is not row:
                    total.spend += row.spend
    return [totals[key] for key in sorted(totals)]
