"""A refund is a transfer that lands or fails later. The bank's webhook can come late, twice or never."""

from datetime import timedelta

from tests.simulation.feature import Feature, step
from tests.simulation.ledger import CARD
from toolbridge import Pending


class Callbacks(Feature):
    chance = 0.3
    changes = ("no annotation",)

    def __init__(self, world):
        super().__init__(world)
        self._ended = []

    def declare(self, app):
        def transfer(attempt):
            attempt.state = "pending"
            return Pending(f"A transfer to card {CARD}.", timeout=timedelta(minutes=2))

        app.pay, app.returns = transfer, str if "no annotation" in app.changes else str | Pending

    def _on_their_way(self):
        return [attempt for attempt in self.ledger.attempts if attempt.state == "pending"]

    @step(6)
    async def transfer_ends(self):
        transfer = self.world.pick_one("transfer", self._on_their_way())
        transfer.state = self.world.pick("how", ("paid", "failed", "failed"))
        if transfer.state == "failed":
            transfer.failed_at = self.ledger.tick()
        self._ended.append(transfer)
        self.world.tell(f"{transfer} ends as {transfer.state}")
        if self.world.pick("webhook", ("now", "held", "held")) == "now":
            self._call_back(transfer)

    @step(3)
    async def webhook(self):
        self._call_back(self.world.pick_one("transfer", self._ended))

    def _call_back(self, transfer):
        ctx, failed = transfer.ctx, transfer.state == "failed"
        word = {"error": f"Card {CARD} is closed."} if failed else {"result": transfer.receipt}
        attempt = ctx.attempt if self.world.pick("names_attempt", (True, False)) else None
        completing = self.world.client.run(ctx.workflow_id).complete(ctx.call_id, attempt=attempt, **word)
        self.world.send(f"the webhook of {transfer} comes, with attempt={attempt}", completing)

    async def wind_down(self):
        while self._on_their_way():
            await self.transfer_ends()
