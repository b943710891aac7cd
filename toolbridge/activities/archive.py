"""Writing and amending audit records, and reading one from a run that will never end its call."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowHistoryEventFilterType,
)
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from toolbridge.audit.archive import Archive
from toolbridge.errors import ToolbridgeError
from toolbridge.records import names
from toolbridge.records.audit import AuditRecord, OpenRecord, archive_workflow_id
from toolbridge.records.calls import Finding
from toolbridge.store.objects import Store
from toolbridge.temporal.finding import described, if_found
from toolbridge.workflows.run.workflow import AgentRun

from .runtime.registry import Registry

logger = logging.getLogger(__name__)
_WRITE_SECONDS = 25
_QUERY_TIMEOUT = timedelta(seconds=25)


class ArchiveActivities:
    def __init__(self, registry: Registry, count_failure: Callable[[str], None]) -> None:
        self._registry, self._count_failure = registry, count_failure

    @activity.defn(name=names.WRITE_RECORD)
    async def write(self, packed: bytes) -> None:
        record = AuditRecord.unpack(packed)
        # A cancel or a forget is sent here without knowing whether the workers have a store.
        if record.is_act and not self._registry.settings.store:
            return
        try:
            store = Store(self._registry.settings.store, activity.client().data_converter.payload_codec)
            async with asyncio.timeout(_WRITE_SECONDS):
                await Archive(store).add(record)
        except (ToolbridgeError, TimeoutError) as error:
            why = str(error) or "The store did not answer."
            about = {"workflow_id": record.run.workflow_id, "call_id": record.call.id, "cause": why}
            logger.error("audit record not archived yet", extra={"toolbridge": about})
            self._count_failure(record.run.agent)
            raise ApplicationError(why, category=ApplicationErrorCategory.BENIGN) from None  # it is logged

    @activity.defn(name=names.READ_OPEN_CALL)
    async def read_open_call(self, asked: OpenRecord) -> OpenRecord:
        """The run's latest execution has the call. After a reset, the part that was undone may know more."""
        run = activity.client().get_workflow_handle(asked.workflow_id)
        found = await described(run)
        is_open = found is not None and found.close_time is None
        # The execution that began the record will say when the call ends, and a query could cost it a replay.
        if found and is_open and found.run_id == asked.run_id:
            return asked.model_copy(update={"is_open": True})
        if (latest := await _record_in(run, asked)) and is_open:
            return asked.model_copy(update={"is_open": True})
        undone = await _record_in(await _end_of_chain(asked), asked)
        fullest = max(
            filter(None, (latest, undone)), key=lambda record: len(record.call.attempts), default=None
        )
        return asked.model_copy(update={"record": fullest})


async def _record_in(run: WorkflowHandle[Any, Any], asked: OpenRecord) -> AuditRecord | None:
    with if_found(queried=True):
        return await run.query(AgentRun.open_record, asked.record_id, rpc_timeout=_QUERY_TIMEOUT)
    return None


async def _end_of_chain(asked: OpenRecord) -> WorkflowHandle[Any, Any]:
    """From the execution in which the record was begun, through each continue-as-new."""
    run = activity.client().get_workflow_handle(asked.workflow_id, run_id=asked.run_id or None)
    with if_found():
        while (await run.describe()).status is WorkflowExecutionStatus.CONTINUED_AS_NEW:
            closed = await run.fetch_history(event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT)
            following = closed.events[-1].workflow_execution_continued_as_new_event_attributes
            run = activity.client().get_workflow_handle(run.id, run_id=following.new_execution_run_id)
    return run


async def amend(temporal: Client, record_id: str, finding: Finding) -> None:
    """Add what was learned of an attempt to its call's record, whether or not that has been written yet."""
    archival = temporal.get_workflow_handle(archive_workflow_id(record_id), result_type=bytes)
    with if_found():
        await archival.signal(names.AMEND, finding)
        return
    written = None
    with if_found(), suppress(WorkflowFailureError):
        queue, written = (await archival.describe()).task_queue, AuditRecord.unpack(await archival.result())
    # With none, the call has no record, or Temporal no longer retains the workflow that wrote it.
    if written and written.amended(finding) != written:
        await temporal.start_workflow(
            names.ARCHIVE_WORKFLOW,
            written.model_copy(update={"revision": written.revision or 0}).pack(),
            id=archival.id,
            task_queue=queue,
            start_signal=names.AMEND,
            start_signal_args=[finding],
        )
