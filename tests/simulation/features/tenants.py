"""Two shops open tickets with the IDs and the orders that others have."""

from tests.simulation.feature import Feature, Impossible, check, step
from toolbridge.records.tenants import tenant_of, under

_SHOPS = ("north", "south")


class Tenants(Feature):
    chance = 0.25

    @step(4)
    async def ticket_in_a_shop(self):
        world = self.world
        if "sagas" in world.features:  # its checks know an order by its number alone
            raise Impossible
        shop, agent = world.pick("shop", _SHOPS), world.pick("agent", world.app.agent_options)
        if any(message.root == under(shop, "ticket-1") for message in self.ledger.messages.values()):
            raise Impossible
        message, words = world.compose(id := under(shop, "ticket-1"), "c1")

        async def start():
            client = world.client.tenant(shop)
            await client.start(agent, message.text, id="ticket-1", context={"customer": "c1"}, by="sam")
            world.runs += [] if id in world.runs else [id]

        world.send(f"c1 opens ticket-1 in {shop} with {agent}: {words}", start())

    @check
    async def tenants_share_nothing(self):
        sent = {}
        for attempt in self.ledger.attempts:
            if attempt.ctx.tenant != tenant_of(attempt.message.root):
                yield f"{attempt} ran for the tenant {attempt.ctx.tenant}."
            if (
                first := sent.setdefault(attempt.ctx.idempotency_key, attempt)
            ).ctx.tenant != attempt.ctx.tenant:
                yield f"{first} and {attempt} have the same idempotency key."
        for told in self.ledger.told:
            for payment in self.ledger.receipts_in(told.text):
                if payment.ctx.tenant != tenant_of(told.message.root):
                    yield f"The model of {told.message.root} read of {payment}."
        for shop in _SHOPS:
            records = [record async for record in self.world.client.tenant(shop).audit()]
            for record in records:
                if any(
                    tenant_of(id) != shop
                    for id in filter(None, [record.run.workflow_id, record.call.repeats])
                ):
                    yield f"{shop}'s archive names another's run, for {record.run.workflow_id}."
