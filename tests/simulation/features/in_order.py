"""A turn's calls run one after another, stop at the first error, and have a deadline."""

from datetime import timedelta

from tests.simulation.feature import Feature


class InOrder(Feature):
    chance = 0.15

    def declare(self, app):
        options = {"parallel_calls": False, "halt_on_error": True, "deadline": timedelta(minutes=8)}
        app.agent_options["support"] |= options
