"""A customer gets two refunds, and everyone together 940 cents, at most."""

from datetime import timedelta

from tests.simulation.feature import Feature, check
from toolbridge import Limit

_WINDOW, _MOST_CENTS = timedelta(days=60), 940


class Limits(Feature):
    chance = 0.25
    changes = ("a lower limit",)

    def declare(self, app):
        app.refund["limits"] = [
            Limit("all", total=_MOST_CENTS, window=_WINDOW, amount=lambda args, ctx: args.cents, shared=True),
            Limit(
                "customer",
                count=1 if "a lower limit" in app.changes else 2,
                window=_WINDOW,
                per=lambda args, ctx: ctx.context["customer"],
            ),
        ]

    @check
    async def no_limit_is_passed(self):
        payments = self.ledger.payments
        if (cents := sum(each.cents for each in payments)) > _MOST_CENTS:
            yield f"{cents} cents were paid."
        for customer in {(each.ctx.tenant, each.message.customer) for each in payments}:
            if (
                len(
                    own := [
                        str(each) for each in payments if (each.ctx.tenant, each.message.customer) == customer
                    ]
                )
                > 2
            ):
                yield f"{customer} was paid {own}."

    @check
    async def no_room_is_leaked(self):
        """An attempt whose run was cut off keeps its room, since nobody has said that it did not happen."""
        ledger = self.ledger
        if cuts := sum(each.kind in ("terminate", "reset") for each in ledger.interventions):
            await self.world.settle(2 * 3600)  # a lock looks for holders that are gone once an hour
        uses = [use for use in await self.world.client.limits() if use.name == "all"]
        used, reserved = (sum(getattr(use, part).count for use in uses) for part in ("used", "reserved"))
        if reserved or not len(ledger.payments) <= used <= len(ledger.payments) + 2 * cuts:
            yield f"{len(ledger.payments)} were paid, and the limit has {used} used and {reserved} reserved."
