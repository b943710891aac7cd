"""Each turn costs the same, and all runs share a budget of four and a half."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from tests.simulation.feature import Feature, check
from toolbridge import Budget, Model
from toolbridge.pricing.cost import Prices
from toolbridge.records.usage import Usage

_USAGE, _TURNS = Usage(output_tokens=1000), 4.5


class _Priced(Model):
    """A script that bills as a vendor's model does."""

    def __init__(self, script, billed):
        super().__init__("openai", api_key="dummy", base_url="http://127.0.0.1:9", max_output_tokens=1000)
        vars(self).update(script=script, billed=billed)

    def identity(self):
        return self.script.identity()

    def open(self):
        player = self.script.open()

        async def complete(prompt, on_text, play=player.complete):
            self.billed.append(prompt.step)
            return replace(await play(prompt, on_text), usage=_USAGE)

        player.complete = complete
        return player


class Budgets(Feature):
    chance = 0.1

    def __init__(self, world):
        super().__init__(world)
        self._billed = []

    def declare(self, app):
        app.model = lambda script: _Priced(script, self._billed)
        turn = Prices.load(None).cost("openai", app.model(None).id, _USAGE, datetime.now(UTC))
        budget = Budget("month", usd=str(float(turn) * _TURNS), window=timedelta(days=60), shared=True)
        app.budgets = [budget]

    @check
    async def a_budget_is_passed_by_one_turn_at_most(self):
        """A turn that is cut off is counted by its input alone, though this model has billed it whole."""
        cut_off = 2 * (len(self.ledger.interventions) + len(self.world.frozen))
        if len(self._billed) > _TURNS + 1 + cut_off:
            yield f"{len(self._billed)} turns were billed."
