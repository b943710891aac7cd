"""Putting a cancellation on record, with who asked for it and why."""

import asyncio

from temporalio import workflow

from toolbridge.records.audit import AuditRecord
from toolbridge.records.runs import Cancelling
from toolbridge.workflows.archive import start_archival
from toolbridge.workflows.compat import Change

from .journal import Journal


class CancellationRecord:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.archiving: asyncio.Future[None] | None = None

    def write_if_due(self) -> None:
        """A sub-agent that nobody named is cancelled by its parent, whose record stands for the tree."""
        journal, said = self._journal, self._journal.state.cancelling
        due = journal.cancelled and not self.archiving and (said or not journal.state.parent)
        if not (due and journal.format.has(Change.CANCELLATION_RECORD)):
            return
        said = said or Cancelling()
        if said.reason:
            journal.add("notice", text=f"{said.by or 'Someone'} cancelled the run: {said.reason}")
        reason = said.reason or workflow.cancellation_reason()
        record = AuditRecord.of_act("cancel", journal.origin, journal.now(), by=said.by, reason=reason)
        self.archiving = asyncio.create_task(start_archival(record))
