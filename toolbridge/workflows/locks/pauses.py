"""The workflow whose history says what is paused.

Readers fold its input and its signals themselves, so a pause holds with no worker up. The workflow keeps that
history short, archives each change, and wakes the calls that a resumption frees.
"""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from toolbridge.records import names
from toolbridge.records.audit import AuditRecord
from toolbridge.records.base import digest
from toolbridge.records.pauses import PauseChange, Pauses
from toolbridge.records.signatures import Origin
from toolbridge.records.tenants import prefix_of
from toolbridge.workflows.archive import start_archival


@workflow.defn(name=names.PAUSES_WORKFLOW, sandboxed=False)
class PauseLog:
    def __init__(self) -> None:
        self._changes: list[PauseChange] = []

    @workflow.signal(name=names.CHANGE)
    def change(self, change: PauseChange) -> None:
        self._changes.append(change)

    @workflow.run
    async def run(self, pauses: Pauses) -> None:
        while self._changes or pauses.active:
            await workflow.wait_condition(lambda: bool(self._changes))
            changes, self._changes = self._changes, []
            for change in changes:
                pauses = pauses.after(change)
                await start_archival(_record_of(change))
            if any(change.lifts for change in changes):
                await _wake_paused_runs()
            if workflow.info().is_continue_as_new_suggested() and not self._changes:
                workflow.continue_as_new(pauses)


async def _wake_paused_runs() -> None:
    with suppress(ActivityError):  # each call also looks again by itself
        await workflow.execute_activity(
            names.WAKE_PAUSED,
            summary="Wake the calls that were paused",
            start_to_close_timeout=timedelta(hours=1),
            heartbeat_timeout=timedelta(seconds=30),
            retry_policy=RetryPolicy(maximum_attempts=5),
        )


def _record_of(change: PauseChange) -> AuditRecord:
    pause = change.pause
    about = {name: value for name, value in (("tool", pause.tool), ("agent", pause.agent)) if value}
    run = Origin.apart(prefix_of(pause.tenant), seal=digest(pause.target))
    act = "resume" if change.lifts else "pause"
    return AuditRecord.of_act(act, run, pause.at, by=pause.by, reason=pause.reason, **about)
