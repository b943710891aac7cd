"""A refund's key is its order, so an order is paid once in all runs."""

from datetime import timedelta

from tests.simulation.feature import Feature, check


class Keys(Feature):
    chance = 0.6
    changes = ("another remember",)

    def declare(self, app):
        app.refund["key"] = lambda args, ctx: args.order
        if "another remember" in app.changes:
            app.refund["remember"] = timedelta(days=30)

    @check
    async def no_key_is_paid_twice(self):
        paid = {}
        for payment in (attempt for attempt in self.ledger.attempts if attempt.state == "paid"):
            if (first := paid.setdefault(payment.key, payment)) is not payment:
                yield f"{first} and {payment} have the same key."

    @check
    async def keys_end_as_the_bank_does(self):
        """A run that was cut off may leave its key for the next call to settle, but never free."""
        cut_off = any(each.kind in ("terminate", "reset") for each in self.ledger.interventions)
        for tenant, order in dict.fromkeys(attempt.key for attempt in self.ledger.attempts):
            states = {attempt.state for attempt in self.ledger.attempts if attempt.key == (tenant, order)}
            right = {"done"} if "paid" in states else {"free", "done"} if "returned" in states else {"free"}
            right |= {"attempted", "claimed"} if cut_off else set()
            if (state := (await self.world.client_of(tenant).key("refund", order)).state) not in right:
                yield f"The key {order} is {state}, and at the bank its attempts are {sorted(states)}."
