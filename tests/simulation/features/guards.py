"""Support masks card numbers. The back office, which has the same tools, does not."""

from tests.simulation.feature import Feature, check
from tests.simulation.ledger import CARD
from toolbridge import Guard


def _mask(text, ctx):
    return text.replace(CARD, "[card]")


class Guards(Feature):
    chance = 0.3

    def declare(self, app):
        app.agent_options["support"]["guard"] = Guard(message=_mask, result=_mask)
        app.agent_options["backoffice"] = {}

    @check
    async def guarded_text_reaches_no_model(self):
        for agent, text in sorted(self.ledger.read):
            if agent == "support" and CARD in text:
                yield f"The guarded agent's model read {text!r}."
