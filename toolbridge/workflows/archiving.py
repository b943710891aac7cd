"""Handing each ended call to a workflow of its own, which outlives the run until the store has the record."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import zstandard
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import FailureError

from toolbridge.records import names
from toolbridge.records.audit import AuditRecord
from toolbridge.records.state import OpenCall, Stage
from toolbridge.temporal.labels import label

from .journal import Journal
from .worker_rules import RecordedRules

_UNTIL_WRITTEN = RetryPolicy(maximum_interval=timedelta(minutes=1))


@workflow.defn(name=names.ARCHIVE_WORKFLOW, sandboxed=False)
class Archival:
    @workflow.run
    async def run(self, packed: bytes) -> None:
        await workflow.execute_activity(
            names.WRITE_RECORD,
            packed,
            summary="Write the audit record",
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=_UNTIL_WRITTEN,
        )


class Archiver:
    def __init__(self, journal: Journal, rules: RecordedRules) -> None:
        self._journal, self._rules = journal, rules
        self._handled = {call.record.id for call in journal.state.calls if call.stage is Stage.DONE}
        self._starts: list[asyncio.Task[None]] = []

    @property
    def starting(self) -> "list[asyncio.Task[None]]":
        """The run waits for these, which takes Temporal alone, and never the store."""
        return [start for start in self._starts if not start.done()]

    def take_ended(self) -> None:
        self._starts = self.starting
        for call in self._journal.state.calls:
            if call.stage is Stage.DONE and call.record.id not in self._handled:
                self._handled.add(call.record.id)
                if (record := self._record_of(call)) and self._rules.archives():
                    packed = zstandard.compress(record.to_json())
                    self._starts.append(asyncio.create_task(_start(record, packed)))

    def _record_of(self, call: OpenCall) -> AuditRecord | None:
        """`None` for a call that asked nobody and attempted no effect."""
        record, parent = call.record, self._journal.state.parent
        if call.policy is None:
            return None
        if not (record.requests or (call.policy.effect != "read" and (record.attempts or record.findings))):
            return None
        return AuditRecord(
            ended_at=record.started_at + (record.duration or timedelta(0)),
            run=self._journal.origin,
            parent=parent.workflow_id if parent else None,
            effect=call.policy.effect,
            call=record,
        )


async def _start(record: AuditRecord, packed: bytes) -> None:
    with suppress(FailureError):  # it is under way, from before a reset
        await workflow.start_child_workflow(
            names.ARCHIVE_WORKFLOW,
            packed,
            id=f"{names.ARCHIVE_WORKFLOW}-{record.id}",
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
            static_summary=label(f"Archive step {record.call.step} · {record.call.tool}"),
        )
