"""Temporal suggests continue-as-new after a few workflow tasks."""

from tests.simulation.feature import Feature


class LongHistories(Feature):
    chance = 0.25
    on_real_server = False

    def declare(self, app):
        self.world.server.suggest_continuing_at(24)
