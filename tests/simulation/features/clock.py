"""Time passes: tools time out, requests escalate and expire, chats go idle, and the bank forgets its keys."""

from tests.simulation.feature import Feature, Impossible, step


class Clock(Feature):
    chance = 0.5
    on_real_server = False

    @step(3)
    async def wait(self):
        if not self.ledger.messages:
            raise Impossible
        minutes = self.world.pick("minutes", (3, 3, 1, 15, 15, 1500))
        self.world.tell(f"{minutes} minutes pass")
        await self.world.server.settle(60 * minutes)
