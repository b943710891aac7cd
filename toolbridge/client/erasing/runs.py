"""A customer's runs in Temporal, with the workflows that copy parts of them."""

import asyncio
import json
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.converter import decode_typed_search_attributes

from toolbridge.client import decisions
from toolbridge.client.availability import explained
from toolbridge.client.reading.execution import Execution
from toolbridge.client.reading.watch import snapshot
from toolbridge.client.search.filters import with_context
from toolbridge.client.search.listing import memo, rows
from toolbridge.errors import NoSuchRun, UnreadableRun
from toolbridge.records import names
from toolbridge.records.erasure import Erasure, Kept
from toolbridge.records.runs import About
from toolbridge.records.tenants import EVERYONE
from toolbridge.temporal.attributes import is_searchable
from toolbridge.temporal.finding import described
from toolbridge.temporal.search import Index
from toolbridge.workflows.run.visibility import WAITING

from .order import Order

SECONDS_TO_END = 15
IN_DOUBT = "It has a call in doubt. Resolve that, and erase again."
_IN_FLIGHT = "It has not ended: an effect is in flight, or no worker is up. Erase again once it has."
_IDS_IN_A_QUERY = 50
_DIGEST = re.compile(rb'"digest":"([0-9a-f]{64})"')


@dataclass
class FoundRun:
    parent: str | None
    executions: set[str] = field(default_factory=set)
    archivals: set[str] = field(default_factory=set)
    keys: set[tuple[str, str]] = field(default_factory=set)
    """The tool and the digest of each key that it asked for."""
    files: set[str] = field(default_factory=set)


class CustomersRuns:
    def __init__(self, temporal: Client, order: Order, report: Erasure) -> None:
        self._temporal, self.order, self.report = temporal, order, report
        self.found: dict[str, FoundRun] = {}
        self.kept: set[str] = set()
        self.archived: set[str] = set()
        """The IDs of their runs that the archive knows, which Temporal may have forgotten."""
        self.archivals: set[str] = set()
        """The workflows that wrote those records."""

    async def find(self) -> None:
        """Every execution, and also those that began before the namespace had an index."""
        temporal, where = self._temporal, "WorkflowId IS NOT NULL"
        if await is_searchable(temporal):
            indexed = with_context(Index(temporal.data_converter.payload_codec), self.order.context)
            where = f"({names.INDEX_ATTRIBUTE} IS NULL OR ({' AND '.join(indexed)}))"
        async for info in rows(temporal, self.order.reach, where):
            try:
                with suppress(NoSuchRun), explained(temporal, info.execution.workflow_id):
                    await self._consider(info)
            except UnreadableRun as cause:
                self.keep(info.execution.workflow_id, f"It may be theirs, and cannot be read here. {cause}")

    async def _consider(self, info: WorkflowExecutionInfo) -> None:
        id, run_id = info.execution.workflow_id, info.execution.run_id
        about = await memo(self._temporal, info.memo, names.ABOUT_MEMO, About)
        context: object = about and about.context
        if context is None:  # format 1 did not put it in the memo
            _, context = await Execution(self._temporal, id, run_id, None).owner()
        if isinstance(context, dict) and self.order.covers(context):
            self.found.setdefault(id, FoundRun(about.parent if about else None)).executions.add(run_id)

    def keep(self, id: str, why: str) -> None:
        """With its whole tree, whose runs read each other and share files."""
        if id not in self.kept:
            self.kept.add(id)
            self.report.kept.append(Kept(what=id, why=why))
            for other, run in self.found.items():
                if run.parent == id or (id in self.found and self.found[id].parent == other):
                    self.keep(other, "A run that it works with is kept.")

    async def stop(self) -> None:
        """Cancel those that are open, and keep those that do not end."""
        open_runs = await self._open(self.found)
        self.report.cancelled = sorted(open_runs)
        if open_runs and not self.report.dry_run:
            for id in open_runs:
                with suppress(NoSuchRun), explained(self._temporal, id):
                    await decisions.cancel(await snapshot(self._temporal, id), self.order.by, "Erasing.")
            await self._once_ended(open_runs)
            await self.find()  # they may have started sub-agents meanwhile
            open_runs = await self._open(self.found)
        for id, description in open_runs.items():
            if _is_in_doubt(description):
                self.keep(id, IN_DOUBT)
            elif not self.report.dry_run or _has_tool_at_work(description):
                self.keep(id, _IN_FLIGHT)

    async def _open(self, ids: Iterable[str]) -> dict[str, WorkflowExecutionDescription]:
        latest = {id: await described(self._temporal.get_workflow_handle(id)) for id in ids}
        return {id: each for id, each in latest.items() if each and each.close_time is None}

    async def _once_ended(self, ids: Iterable[str]) -> dict[str, WorkflowExecutionDescription]:
        """Gives those that are still open when patience ends."""
        gives_up = time.monotonic() + SECONDS_TO_END
        while True:
            left = await self._open(ids)
            if all(map(_is_in_doubt, left.values())) or time.monotonic() > gives_up:
                return left
            await asyncio.sleep(0.2)

    async def read_histories(self) -> None:
        """For what else holds a part of each run. Visibility can lag, so history names executions too."""
        for id, run in self.found.items():
            latest = await described(self._temporal.get_workflow_handle(id))
            if latest:
                with suppress(UnreadableRun):
                    await self._consider(latest.raw_info)
            read: set[str] = set()
            while unread := run.executions - read:
                read.add(run_id := unread.pop())
                with suppress(NoSuchRun), explained(self._temporal, id):
                    handle = self._temporal.get_workflow_handle(id, run_id=run_id)
                    async for event in handle.fetch_history_events():
                        await self._note(run, event)
        if not self.report.dry_run:
            writing = await self._once_ended([id for run in self._going().values() for id in run.archivals])
            for id, run in self.found.items():
                if run.archivals & writing.keys():
                    self.keep(id, "A call of it has yet to reach the archive. Erase again once it has.")

    async def _note(self, run: FoundRun, event: HistoryEvent) -> None:
        started = event.workflow_execution_started_event_attributes
        child = event.start_child_workflow_execution_initiated_event_attributes
        scheduled = event.activity_task_scheduled_event_attributes
        run.executions.update(filter(None, [started.continued_execution_run_id]))
        if child.workflow_type.name == names.ARCHIVE_WORKFLOW:
            run.archivals.add(child.workflow_id)
        signalled = event.workflow_execution_signaled_event_attributes
        completed = event.activity_task_completed_event_attributes
        codec = self._temporal.data_converter.payload_codec
        for payloads in (started.input, signalled.input, scheduled.input, completed.result):
            for payload in await codec.decode(payloads.payloads) if codec else payloads.payloads:
                run.files.update(digest.decode() for digest in _DIGEST.findall(payload.data))
                if scheduled.activity_type.name == names.CLAIM:
                    task = json.loads(payload.data)
                    run.keys.add((task["tool"], task["key"]))

    def _going(self) -> dict[str, FoundRun]:
        return {id: run for id, run in self.found.items() if id not in self.kept}

    async def delete(self) -> None:
        going = self._going()
        self.report.runs = sorted(going)
        if self.report.dry_run:
            return
        archivals = sorted(self.archivals.union(*(run.archivals for run in going.values())))
        for id in archivals:
            if (latest := await described(self._temporal.get_workflow_handle(id))) and latest.close_time:
                await delete_execution(self._temporal, id, latest.run_id)
        await self._delete_closed(names.ARCHIVE_WORKFLOW, [f"WorkflowId = '{id}'" for id in archivals])
        previews = [f"WorkflowId STARTS_WITH '{decisions.previews_of(id)}'" for id in going]
        await self._delete_closed(names.PREVIEW_WORKFLOW, previews)
        for id, run in going.items():
            for run_id in run.executions:
                await delete_execution(self._temporal, id, run_id)

    async def _delete_closed(self, workflow: str, clauses: list[str]) -> None:
        for first in range(0, len(clauses), _IDS_IN_A_QUERY):
            where = f"({' OR '.join(clauses[first : first + _IDS_IN_A_QUERY])})"
            for info in [info async for info in rows(self._temporal, EVERYONE, where, workflow=workflow)]:
                if info.HasField("close_time"):
                    await delete_execution(self._temporal, info.execution.workflow_id, info.execution.run_id)


async def delete_execution(temporal: Client, id: str, run_id: str) -> None:
    """Temporal does it in the background. It would terminate one that is open."""
    execution = WorkflowExecution(workflow_id=id, run_id=run_id)
    request = DeleteWorkflowExecutionRequest(namespace=temporal.namespace, workflow_execution=execution)
    with suppress(NoSuchRun), explained(temporal, id):
        await temporal.workflow_service.delete_workflow_execution(request, retry=True)


def _is_in_doubt(description: WorkflowExecutionDescription) -> bool:
    return decode_typed_search_attributes(description.raw_info.search_attributes).get(WAITING) == "in_doubt"


def _has_tool_at_work(description: WorkflowExecutionDescription) -> bool:
    waiting = decode_typed_search_attributes(description.raw_info.search_attributes).get(WAITING)
    pending = (each.activity_type.name for each in description.raw_description.pending_activities)
    return waiting == names.CALLBACK or not all(name.startswith("toolbridge") for name in pending)
