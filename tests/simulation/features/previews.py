"""The preview names the customer's account, which can change while a request is open."""

from tests.simulation.feature import Feature, Impossible, check, step

from .approvals import first_try, is_short, votes_for


class Previews(Feature):
    chance = 0.2
    needs = ("approvals",)
    account = 1

    def declare(self, app):
        app.preview = lambda args, ctx: f"Refund {args.cents} for {args.order} to account {self.account}."

    @step(2)
    async def change_account(self):
        """Nothing can notice a change between the gate's last look and the payment, so none is made then."""
        if self.world.frozen or not self.world.requests("approval"):
            raise Impossible
        await self.world.settle()
        self.account += 1
        self.world.tell(f"the customer moves to account {self.account}")

    @check
    async def what_was_seen_is_what_runs(self):
        for attempt in self.ledger.attempts:
            shown = (None, attempt.preview, first_try(self.ledger, attempt).preview)
            if is_short(
                self.ledger, attempt, [v for v in votes_for(self.ledger, attempt) if v.preview in shown]
            ):
                yield f"{attempt} ran as {attempt.preview!r}, which its quorum did not see."
