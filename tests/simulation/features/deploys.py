"""Workers drain and come back, perhaps with other declarations. What is sent meanwhile shares one task."""

from tests.simulation.feature import Feature, Impossible, step


class Deploys(Feature):
    chance = 0.55

    @step(4)
    async def stop_worker(self):
        if not (self.world.has_worker and self.world.statuses):
            raise Impossible
        self.world.tell("the worker drains")
        self.world.has_worker = False
        await self.world.server.stop_worker()

    @step(2)
    async def deploy(self):
        world = self.world
        change = world.pick("change", [None, *(c for each in world.features.values() for c in each.changes)])
        if not (change or self.ledger.messages):
            raise Impossible
        changes = world.app.changes ^ {change} - {None}
        world.tell(f"a new worker starts, with {sorted(changes) or 'the first declarations'}")
        await world.start_worker(changes)
