"""Runs are cancelled. Nothing new begins after that, or after an interrupt or a termination."""

from tests.simulation.feature import Feature, check, step

from .approvals import is_short, votes_for


class Halts(Feature):
    chance = 1

    @step(1)
    async def cancel(self):
        id = self.world.pick("run", self.world.statuses)
        self.world.intervene("cancel", id, self.world.client.run(id).cancel(by="ann"))

    @check
    async def nothing_begins_after_a_halt(self):
        """An attempt that was already on its way may begin, until a worker has had the time to stop it."""
        ledger = self.ledger
        for attempt in ledger.attempts:
            for halt in ledger.suffered(attempt, "cancel", "interrupt", "terminate"):
                if halt.kind == "interrupt" and attempt.message.original.accepted_at > halt.began_at:
                    continue
                if any(reset.at > halt.began_at for reset in ledger.suffered(attempt, "reset")):
                    continue
                votes = votes_for(ledger, attempt)
                in_time = [vote for vote in votes if vote.at < halt.at]
                if is_short(ledger, attempt, in_time) and not is_short(ledger, attempt, votes):
                    yield f"{attempt} ran on an approval that was sent after the {halt.kind}."
                elif any(halt.at < calm < attempt.at for calm in ledger.calm_at):
                    yield f"{attempt} began well after the {halt.kind}."

    @check
    async def a_cancel_is_archived(self):
        """After another intervention, the run may already have been stopping when the cancel came."""
        if [each.kind for each in self.ledger.interventions] == ["cancel"]:
            client, id = self.world.client, self.ledger.interventions[0].workflow_id
            found = [
                each.run.workflow_id async for each in client.audit(tool="toolbridge.cancel", person="ann")
            ]
            if id not in found and await self._was_cancelled_by_a_person(id):
                yield f"The archive does not say that ann cancelled {id}."

    async def _was_cancelled_by_a_person(self, id):
        """A parent's deadline cancels its sub-agents too, and can come first."""
        status = await self.world.client.run(id).status()
        if status.state != "cancelled" or not status.parent:
            return status.state == "cancelled"
        events = self.world.client.run(status.parent).events(follow=False)
        return "deadline" not in [event.result.stopped async for event in events if event.kind == "answer"]
