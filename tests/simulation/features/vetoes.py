"""Each agent that speaks with users has a guard that refuses order B. Their sub-agents have none."""

from dataclasses import replace

from tests.simulation.feature import Feature, check
from toolbridge import Guard


async def _not_order_b(call, ctx):
    return call.arguments.get("order") != "B"


class Vetoes(Feature):
    chance = 0.1

    def declare(self, app):
        for options in app.agent_options.values():
            options["guard"] = replace(options.get("guard", Guard()), call=_not_order_b)

    @check
    async def a_refused_call_never_runs(self):
        for attempt in self.ledger.attempts:
            if attempt.order == "B":
                yield f"{attempt} ran, though a guard refuses it."
