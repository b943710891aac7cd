"""The recording machine: a call's audit record goes out before its first attempt, and again at its end."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, FailureError

from toolbridge.records import names
from toolbridge.records.audit import AuditRecord
from toolbridge.records.base import digest
from toolbridge.records.calls import Attempt
from toolbridge.workflows.archive import start_archival

from . import undoing
from .stages import Executor, Rule, Stage

if TYPE_CHECKING:
    from .machine import CallMachine


@dataclass(frozen=True)
class Recorded:
    """Temporal has started the workflow that will write the record, whatever becomes of the run."""


def is_needed(call: CallMachine) -> bool:
    return call.policy.effect != "read" and not call.state.record_id and call.journal.facts.archives()


def record_id(call: CallMachine) -> str:
    """A call that a reset makes run again has another."""
    origin, reset_at = call.journal.origin, call.journal.state.reset_at
    return digest(origin.workflow_id, origin.seal, call.record.id, reset_at and reset_at.timestamp())[:24]


def begin(call: CallMachine) -> None:
    call.state.record_id = record_id(call)
    call.enter(Stage.RECORDING)


def record_of(call: CallMachine) -> AuditRecord:
    """All that is known now. An attempt that is still running has no known outcome."""
    record, parent, now = call.record, call.journal.state.parent, call.now()
    if call.stage is Stage.RUNNING:
        since = max(attempt.started_at for attempt in call.attempts if attempt.origin == "own")
        running = Attempt(status="unknown", detail="Its run ended first.", started_at=since, ended_at=now)
        record = record.model_copy(update={"attempts": [*record.attempts, running]})
    if _counted_before_reset(call):
        record = record.model_copy(update={"repeats": record.repeats or call.journal.workflow_id})
    return AuditRecord(
        ended_at=now if record.duration is None else record.started_at + record.duration,
        run=call.journal.origin,
        parent=parent.workflow_id if parent else None,
        effect=call.policy.effect,
        call=record,
        record_id=call.state.record_id or record_id(call),
        undoes=call.state.undo.effect.intent.record_id if call.state.undo else None,
        undoable=undoing.target_of(call.sibling(record.saga or record.id), [call]),
        may_repeat=(bool(record.attempts) and any(lost.owner for lost in call.unknown)) or None,
    )


def _counted_before_reset(call: CallMachine) -> bool:
    """An attempt that began before a reset is in the record of the undone part, and must count once."""
    reset_at = call.journal.state.reset_at
    happened = (attempt for attempt in call.attempts if attempt.state == "happened")
    is_second = reset_at is not None and call.state.record_id in (None, record_id(call))
    return is_second and any(reset_at and attempt.started_at < reset_at for attempt in happened)


def hand_over_ended(call: CallMachine) -> asyncio.Future[None] | None:
    """The run waits for this, which takes Temporal alone, and never the store."""
    record, policy = call.record, call.state.policy
    evidence = record.attempts or record.findings or record.completions
    attempted = policy and policy.effect != "read" and evidence
    if not (call.state.record_id or ((record.requests or attempted) and call.journal.facts.archives())):
        return None
    # A copy, since the call's record can still change before the task runs.
    ended = record_of(call).model_copy(deep=True)
    return asyncio.create_task(_hand_over(ended, record_id(call) if call.state.record_id else None))


async def _hand_over(record: AuditRecord, spare_id: str | None) -> None:
    if spare_id:
        with suppress(FailureError):
            archival = workflow.get_external_workflow_handle(record.workflow_id)
            return await archival.signal(names.ENDED, record.pack())
        # It was written in a part of the run that a reset has undone, so this is a second record.
        record.record_id = digest(spare_id, record.ended_at.timestamp())[:24]
        if record.call.outcome == "ok":
            record.call.repeats = record.call.repeats or record.run.workflow_id
    return await start_archival(record)


class RecordExecutor(Executor):
    def start(self) -> asyncio.Future[Any]:
        return asyncio.create_task(self._run(record_of(self.call)))

    async def _run(self, record: AuditRecord) -> Recorded:
        # The request to cancel only tells that workflow to look at once at what became of the run.
        await start_archival(record, workflow.ParentClosePolicy.REQUEST_CANCEL)
        return Recorded()

    def failed(self, error: ActivityError) -> object:
        # This executor runs no activity, so this cannot happen.
        raise error


def _recorded(call: CallMachine, _: Recorded) -> None:
    call.hand_back()


RULES = {Stage.RECORDING: Rule({Recorded: _recorded}, RecordExecutor)}
