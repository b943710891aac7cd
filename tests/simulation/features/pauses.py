"""Refunds are paused and resumed."""

import math

from tests.simulation.feature import Feature, Impossible, check, step


class Pauses(Feature):
    chance = 0.2

    def __init__(self, world):
        super().__init__(world)
        self._target, self._stretches = None, []

    @step(3)
    async def pause(self):
        """An attempt that has begun goes on, so the stretch starts once none is on its way to the bank."""
        if self._target is not None or self.world.frozen:
            raise Impossible
        self._target = {"tool": {"tool": "refund"}, "all": {}}[self.world.pick("what", ("tool", "all"))]
        self.world.send("ann pauses", self.world.client.pause(**self._target, by="ann", reason="Trouble."))
        await self.world.settle()
        self._stretches.append([self.ledger.tick(), math.inf])

    @step(2)
    async def resume(self):
        if self._target is None:
            raise Impossible
        self._stretches[-1][1] = self.ledger.tick()
        self.world.send("ann resumes", self.world.client.resume(**self._target, by="ann"))
        self._target = None
        await self.world.settle(2)

    async def wind_down(self):
        if self._target is not None:
            await self.resume()

    @check
    async def nothing_begins_while_paused(self):
        for attempt in self.ledger.attempts:
            if any(began < attempt.at < ended for began, ended in self._stretches):
                yield f"{attempt} began during a pause."
