"""A chat has a small context budget, and its customer rambles, so its oldest turns are summarised."""

import re

from tests.simulation.feature import Feature, Impossible, check, step

_CHAT = "chat"


class Summaries(Feature):
    chance = 0.15
    needs = ("chats",)

    def declare(self, app):
        # One message's own turns fit, since the model counts them to find its next line.
        app.agent_options["support"]["context_budget"] = 12_000

    @step(4)
    async def ramble(self):
        if _CHAT not in self.world.runs:
            raise Impossible
        message = self.ledger.add_message(_CHAT, "c1")
        chat = self.world.client.chat("support", id=_CHAT, by="sam", context={"customer": "c1"})
        self.world.send(f"c1 rambles: {message.id}", chat.post(message.text + " And so on." * 1_050))

    @check
    async def a_dropped_payment_keeps_its_line(self):
        """The model had read of these payments, and the note that replaced that turn must list them."""
        if any(each.kind == "reset" for each in self.ledger.interventions):
            return
        paid = [
            (told.at, re.search(r"Receipt R\d+ ", told.text))
            for told in self.ledger.told
            if (told.message.root, told.message.parent, told.tool, told.is_error)
            == (_CHAT, None, "refund", False)
        ]
        for at, message, texts in self.ledger.views:
            if message.root == _CHAT and not message.parent:
                # A scripted summary quotes what it replaces, so only the exact lines count.
                exact = "\n".join(
                    re.sub(r"(?s)Your summary.*?(These effects|\Z)", "", text) for text in texts
                )
                for receipt in (found[0] for told_at, found in paid if found and told_at < at):
                    if receipt not in exact:
                        yield f"The model no longer knew of {receipt}when it answered {message.id}."
