"""What the bank did is in the run's result and in the archive."""

from tests.simulation.feature import Feature, check
from toolbridge import RunFailed


class Records(Feature):
    chance = 1

    @check
    async def every_payment_is_in_its_result(self):
        whole = [paid for paid in self.ledger.payments if not self._cut_off(paid)]
        calls = {id: await self._calls_of(id) for id in dict.fromkeys(paid.ctx.workflow_id for paid in whole)}
        for paid in whole:
            said = [call for call in calls[paid.ctx.workflow_id] if call.id == paid.ctx.call_id]
            if not any(call.outcome == "ok" and _is_of(call, paid) for call in said):
                yield f"{paid} is in its run's result as {[(c.outcome, c.arguments) for c in said]}."

    def _cut_off(self, attempt):
        return (
            self.ledger.suffered(attempt, "terminate", "reset")
            or attempt.ctx.workflow_id in self.world.statuses
        )

    async def _calls_of(self, id):
        run = self.world.client.run(id)
        if id == "chat":
            return [event.call async for event in run.events(follow=False) if event.kind == "call"]
        try:
            return (await run.result()).calls
        except RunFailed as failure:
            return failure.record.calls

    @check
    async def every_attempt_is_archived(self):
        records = [record async for record in self.world.client.audit(tool="refund")]
        for attempt in self.ledger.attempts:
            said = [r.call for r in records if (r.run.workflow_id, r.call.id) == attempt.call]
            if not any(call.attempts or call.outcome is None for call in said):
                yield f"{attempt} is not in the archive."
            elif attempt in self.ledger.payments:
                right = ("ok", None) if self._cut_off(attempt) else ("ok",)
                if not any(call.outcome in right and _is_of(call, attempt) for call in said):
                    yield f"{attempt} is archived as {[(c.outcome, c.arguments) for c in said]}."

    @check
    async def the_archive_sums_to_the_payments(self):
        effects = [record.effects async for record in self.world.client.audit(tool="refund")]
        known, paid = sum(filter(None, effects)), len(self.ledger.payments)
        if not known <= paid <= known + effects.count(None):
            yield f"The archive's effects are {effects}, and the bank made {paid} payments."


def _is_of(call, attempt):
    return attempt.args.items() <= call.arguments.items()
