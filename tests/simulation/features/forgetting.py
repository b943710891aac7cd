"""The bank returns a payment, and a person has its key forgotten so that it can be paid again."""

from tests.simulation.feature import Feature, check, step

_REASON = "The bank returned it."


class Forgetting(Feature):
    chance = 0.2
    needs = ("keys",)

    def __init__(self, world):
        super().__init__(world)
        self._seen, self._forgotten_at = [], {}

    @step(3)
    async def forget(self):
        payment = self.world.pick_one("payment", [a for a in self.ledger.attempts if a.state == "paid"])

        async def look_and_forget():
            held = await self.world.client_of(payment.ctx.tenant).key("refund", payment.order)
            if held.state == "done" and payment.state == "paid":
                payment.state = "returned"
                self._seen.append((payment, held.holder.attempt_id))
                await self._forget(payment, held.holder.attempt_id)

        self.world.send(f"ann forgets the key of {payment}, if it is done", look_and_forget())

    @step(2)
    async def forget_again(self):
        """From a page that was opened before. It must not free a later payment."""
        payment, holder = self.world.pick_one("payment", self._seen)
        self.world.send(f"ann forgets the key of {payment} again", self._forget(payment, holder))

    async def _forget(self, payment, holder):
        await self.world.client_of(payment.ctx.tenant).forget(
            "refund", payment.order, by="ann", reason=_REASON, held_by=holder
        )
        self._forgotten_at.setdefault(payment, self.ledger.tick())

    @check
    async def forgetting_is_a_new_beginning(self):
        for told in self.ledger.told:
            for payment in self.ledger.receipts_in(told.text):
                if self._forgotten_at.get(payment, told.at) < told.message.original.at:
                    yield f"The model read {told.text!r}, though {payment} had been returned and forgotten."

    @check
    async def forgetting_is_archived(self):
        found = self.world.client.audit(tool="toolbridge.forget", person="ann")
        if len([each async for each in found if each.call.result == _REASON]) < len(self._forgotten_at):
            yield "The archive lacks a key that was forgotten, or by whom, or why."
