"""Support may hand a conversation to billing, which masks card numbers. A deploy can remove billing."""

from dataclasses import replace
from typing import ClassVar

from tests.simulation.feature import Feature, check
from tests.simulation.ledger import CARD
from toolbridge import Guard
from toolbridge.testing import call

_TRANSFER = call("transfer_to_billing")
_HANDED, _RETURNED = "The conversation is now with the agent billing", "is no longer served"


def _mask(text, ctx):
    return text.replace(CARD, "[card]")


class Handoffs(Feature):
    chance = 0.25
    changes = ("no billing",)
    scripts: ClassVar = {
        "transfers, then asks": lambda self, message, refund: [[_TRANSFER], [refund]],
        "transfers and asks": lambda self, message, refund: [[_TRANSFER, refund]],
        "asks, transfers and asks again": lambda self, message, refund: [[refund, _TRANSFER], [refund]],
    }

    def declare(self, app):
        def billing(refund):
            guard = replace(app.agent_options["support"].get("guard", Guard()), message=_mask, result=_mask)
            app.helpers.append(app.agent("billing", [refund], guard=guard))

        if "no billing" not in app.changes:
            app.tools.append(billing)
            app.agent_options["support"].setdefault("handoffs", []).append("billing")

    @check
    async def a_new_agents_guard_sees_it_first(self):
        for agent, text in sorted(self.ledger.read):
            if agent == "billing" and CARD in text:
                yield f"Billing's model read {text!r}."

    @check
    async def a_transfer_is_for_good(self):
        read = [text for agent, text in self.ledger.read if agent == "support"]
        if any(_HANDED in text for text in read) and not any(_RETURNED in text for text in read):
            yield "Support's model was asked after it had handed the conversation to billing."
