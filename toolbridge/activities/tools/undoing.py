"""What an undo does apart from its own function: to the effect's key, its limits, its record and its chat."""

from temporalio import activity

from toolbridge.activities.archive import amend
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.quotas import change_quota
from toolbridge.activities.runtime.registry import Registry
from toolbridge.records import names
from toolbridge.records.calls import Finding
from toolbridge.records.quotas import QuotaChange
from toolbridge.records.undo import UndoNews, Withdrawal
from toolbridge.temporal.finding import if_found
from toolbridge.workflows.locks.key import KeyLock

from .idempotency import KeyLockClient


class UndoActivities:
    def __init__(self, registry: Registry) -> None:
        self._settings = registry.settings

    @activity.defn(name=names.WITHDRAW)
    async def withdraw(self, withdrawal: Withdrawal) -> None:
        """The key goes last, so that whoever takes it next finds the room that was given back."""
        effect, temporal = withdrawal.effect, activity.client()
        with heartbeats():
            if withdrawal.phase == "done":
                for hold in effect.holds or ():
                    await change_quota(self._settings, QuotaChange(action="give_back", hold=hold))
                if record_id := effect.intent.record_id:
                    await amend(temporal, record_id, _undone(withdrawal.by.workflow_id))
            if effect.key:
                await KeyLockClient(temporal, self._settings, effect.tool, effect.key).update(
                    KeyLock.withdraw, withdrawal
                )

    @activity.defn(name=names.TELL_OF_UNDO)
    async def tell(self, news: UndoNews) -> None:
        with heartbeats():
            if news.record_id:
                await amend(activity.client(), news.record_id, _undone(activity.info().workflow_id or ""))
            with if_found():
                await activity.client().get_workflow_handle(news.workflow_id).signal(names.UNDONE, news)


def _undone(by_run: str) -> Finding:
    return Finding(status="undone", text=f"The run {by_run!r} undid it.")
