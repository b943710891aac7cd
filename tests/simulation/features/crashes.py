"""A worker freezes at any point. It may wake much later and report, or stay dead."""

from tests.simulation.feature import Feature, Impossible, step


class Crashes(Feature):
    chance = 0.35
    on_real_server = False

    @step(3)
    async def freeze_worker(self):
        world = self.world
        if not (world.has_worker and self.ledger.messages):
            raise Impossible
        world.frozen.append(world.server.freeze_worker())
        world.tell("the worker freezes, and another takes over once Temporal has given it up")
        world.has_worker = False
        await world.server.settle(6)
        await world.start_worker()

    @step(2)
    async def thaw_worker(self):
        world = self.world
        world.server.thaw(world.frozen.pop(world.pick("which", range(len(world.frozen)))))
        world.tell("a frozen worker wakes")
