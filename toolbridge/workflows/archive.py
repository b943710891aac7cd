"""The workflow that writes one call's audit record. It outlives the call's run, until the store has it."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import FailureError

from toolbridge.records import names
from toolbridge.records.audit import AuditRecord, OpenRecord
from toolbridge.records.calls import Finding
from toolbridge.temporal.labels import label

from .activities import Cancellation

_UNTIL_DONE = RetryPolicy(maximum_interval=timedelta(minutes=1))
_FIRST_LOOK, _LATEST_LOOK = timedelta(minutes=1), timedelta(hours=1)


@workflow.defn(name=names.ARCHIVE_WORKFLOW, sandboxed=False)
class Archival:
    """It is started before the call's first attempt, or with a call that has ended without one."""

    def __init__(self) -> None:
        self._ended: bytes | None = None
        self._findings: list[Finding] = []
        self._cancellation = Cancellation()

    @workflow.signal(name=names.ENDED)
    def ended(self, packed: bytes) -> None:
        self._ended = self._ended or packed

    @workflow.signal(name=names.AMEND)
    def amend(self, finding: Finding) -> None:
        self._findings.append(finding)

    @workflow.run
    async def run(self, packed: bytes) -> bytes:
        """Gives what it wrote. To amend that, it is started again with that record and its `revision`."""
        record = AuditRecord.unpack(packed)
        is_stored = record.revision is not None
        if record.call.outcome is None and not is_stored:
            record = AuditRecord.unpack(await self._until_ended(record, packed))
        while self._findings or not is_stored:
            before = record
            while self._findings:
                record = record.amended(self._findings.pop(0))
            if is_stored and record == before:
                break
            record.revision = (record.revision or 0) + 1 if is_stored else None
            await self._write(record)
            is_stored = True
        return record.pack()

    async def _write(self, record: AuditRecord) -> None:
        await self._finish(
            workflow.start_activity(
                names.WRITE_RECORD,
                record.pack(),
                summary="Write the audit record",
                start_to_close_timeout=timedelta(seconds=30),
                retry_policy=_UNTIL_DONE,
            )
        )

    async def _until_ended(self, record: AuditRecord, packed: bytes) -> bytes:
        """The run says when the call ends. If the run is terminated or reset first, it must be asked."""
        parent, pause = workflow.info().parent, _FIRST_LOOK
        asked = OpenRecord(
            workflow_id=record.run.workflow_id, run_id=parent.run_id if parent else "", record_id=record.id
        )
        while True:
            with suppress(TimeoutError):  # a cancellation says that the run's execution has closed
                await self._cancellation.wait(lambda: bool(self._ended), timeout=pause)
            pause = min(2 * pause, _LATEST_LOOK)
            if self._ended:
                return self._ended
            heard = self._cancellation.heard
            looking = workflow.start_activity(
                names.READ_OPEN_CALL,
                asked,
                result_type=OpenRecord,
                summary="Is the call still open?",
                start_to_close_timeout=timedelta(minutes=1),
                retry_policy=_UNTIL_DONE,
            )
            await self._finish(looking)
            found: OpenRecord = looking.result()
            if self._ended or not found.is_open:
                return self._ended or (found.record.pack() if found.record else packed)
            if heard != self._cancellation.heard:  # the run has closed since the look began
                pause = timedelta(seconds=1)
            elif (
                pause == _LATEST_LOOK
                and workflow.info().is_continue_as_new_suggested()
                and not self._findings
            ):
                workflow.continue_as_new(packed)

    async def _finish(self, activity: "asyncio.Future[object]") -> None:
        while not activity.done():
            await self._cancellation.wait(activity.done)


async def start_archival(
    record: AuditRecord, on_close: workflow.ParentClosePolicy = workflow.ParentClosePolicy.ABANDON
) -> None:
    """From another workflow, which waits for Temporal alone and never for the store."""
    what = record.call.tool if record.is_act else f"step {record.call.step} · {record.call.tool}"
    # After a reset, the workflow that writes this record may already be running.
    with suppress(FailureError):
        await workflow.start_child_workflow(
            names.ARCHIVE_WORKFLOW,
            record.pack(),
            id=record.workflow_id,
            parent_close_policy=on_close,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
            static_summary=label(f"Archive {what}"),
        )
