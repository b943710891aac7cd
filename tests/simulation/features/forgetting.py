"""The bank returns a payment, and a person has its key forgotten so that it can be paid again."""

from tests.simulation.feature import Feature, Impossible, check, step


class Forgetting(Feature):
    chance = 0.2
    needs = ("keys",)

    def __init__(self, world):
        super().__init__(world)
        self._forgotten_at = {}

    @step(3)
    async def forget(self):
        if "idempotent" in self.world.features:
            raise Impossible
        client = self.world.client
        payment = self.world.pick_one(
            "payment", [each for each in self.ledger.attempts if each.state == "paid"]
        )

        async def forget():
            if (await client.key("refund", payment.order)).state == "done" and payment.state == "paid":
                payment.state = "returned"
                await client.forget("refund", payment.order, by="ann", reason="The bank returned it.")
                self._forgotten_at[payment] = self.ledger.tick()

        self.world.send(f"ann forgets the key of {payment}, if it is done", forget())

    @check
    async def forgetting_is_a_new_beginning(self):
        for told in self.ledger.told:
            for payment in self.ledger.receipts_in(told.text):
                if self._forgotten_at.get(payment, told.at) < told.message.original.at:
                    yield f"The model read {told.text!r}, though {payment} had been returned and forgotten."
