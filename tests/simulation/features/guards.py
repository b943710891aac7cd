"""Support masks card numbers. The back office, which has the same tools, does not."""

from tests.simulation.feature import Feature, check
from tests.simulation.ledger import CARD
from toolbridge import Guard


def _mask(text, ctx):
    return text.replace(CARD, "[card]")


class Guards(Feature):
    chance = 0.3

    def __init__(self, world):
        super().__init__(world)
        self._shown = set()

    def observe(self):
        for status in self.world.statuses.values():
            if status.agent == "support":
                own = [request for request in status.requests if request.agent == "support"]
                messages = [message.text for message in (*status.backlog.messages, *status.conversation)]
                self._shown |= {status.title, *messages, *(request.prompt for request in own)}

    @check
    async def guarded_text_reaches_no_staff(self):
        for text in sorted(self._shown):
            if CARD in text:
                yield f"Staff were shown {text!r}."

    def declare(self, app):
        app.agent_options["support"]["guard"] = Guard(message=_mask, result=_mask)
        app.agent_options["backoffice"] = {}

    @check
    async def guarded_text_reaches_no_model(self):
        for agent, text in sorted(self.ledger.read):
            if agent == "support" and CARD in text:
                yield f"The guarded agent's model read {text!r}."
