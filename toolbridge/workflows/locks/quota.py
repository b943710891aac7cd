"""The lock of one limit or budget, for one tenant and one value of `per`."""

from datetime import datetime, timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from toolbridge.records import names
from toolbridge.records.base import Record
from toolbridge.records.quotas import QuotaAnswers, QuotaChanges, Reservation, Tally

from . import tally
from .lock import Lock

_LOOK_AGAIN = timedelta(hours=1)


@workflow.defn(name=names.QUOTA_WORKFLOW, sandboxed=False)
class QuotaLock(Lock[Tally]):
    @workflow.init
    def __init__(self, held: Tally) -> None:
        super().__init__(held)
        self._slid_at = workflow.now()

    @workflow.run
    async def run(self, held: Tally) -> None:
        await self.hold()

    @property
    def memo(self) -> dict[str, Record]:
        """Only the sums, since a tally can be large and changes often."""
        return {names.QUOTA_MEMO: tally.use_of(self.held)}

    @property
    def is_empty(self) -> bool:
        return not (self.held.used or self.held.reserved)

    def next_expiry(self) -> datetime | None:
        """A change slides the window itself. This keeps the memo fresh, and finds holders that are gone."""
        held = self.held
        rest = held.caps.window / 100
        due = [max(_due(each), self._slid_at + min(rest, _LOOK_AGAIN / 6)) for each in held.reserved.values()]
        due += [max(used.at + held.caps.window, self._slid_at + rest) for used in held.used[:1]]
        return min(due, default=None)

    async def expire(self) -> None:
        self._slid_at = now = workflow.now()
        tally.slide(self.held, now)
        if due := [held for held in self.held.reserved.values() if _due(held) <= now][:200]:
            for held in due:
                held.checked_at = now
            endings: QuotaChanges = await workflow.execute_activity(
                names.CHECK_HOLDERS,
                QuotaChanges(changes=[held.change for held in due]),
                result_type=QuotaChanges,
                start_to_close_timeout=timedelta(minutes=5),
                retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=10)),
            )
            for ending in endings.changes:
                tally.apply(self.held, ending, workflow.now())
        self.publish()

    @workflow.update
    def change(self, batch: QuotaChanges) -> QuotaAnswers:
        """A worker sends all that has gathered while its last update was under way."""
        answers = [tally.apply(self.held, change, workflow.now()) for change in batch.changes]
        self.publish()
        return QuotaAnswers(answers=answers)

    @workflow.query
    def whole(self) -> Tally:
        """For the successor of a lock that was terminated."""
        return self.held


def _due(held: Reservation) -> datetime:
    patience = held.change.lapses_after
    return held.at + patience if patience else (held.checked_at or held.at) + _LOOK_AGAIN
