"""Customers open tickets, and the model asks for refunds. What it is told of them must be true."""

from typing import ClassVar

from tests.simulation.feature import Feature, check, step
from toolbridge.testing import call

_OWNING_UP = ("may have happened", "already done", "already called")
"""An error that says one of these does not tell the model that nothing happened."""


class Tickets(Feature):
    chance = 1
    scripts: ClassVar = {
        "asks once": lambda self, message, refund: [[refund]],
        "asks twice at once": lambda self, message, refund: [[refund, refund]],
        "asks again": lambda self, message, refund: [[refund], [refund]],
        "adds another order": lambda self, message, refund: [[refund, call("refund", order="B", cents=50)]],
    }

    async def _pays(self, attempt):
        return attempt.app.pay(attempt)

    fates: ClassVar = {"pays": _pays}

    @step(2)
    async def ticket(self):
        world = self.world
        id, agent = f"ticket-{len(self.ledger.messages) + 1}", world.pick("agent", world.app.agent_options)
        message, words = world.compose(id, world.pick("customer", ("c1", "c1", "c2")))

        async def start():
            await world.client.start(
                agent, message.text, id=id, context={"customer": message.customer}, by="sam"
            )
            world.runs += [] if id in world.runs else [id]

        world.send(f"{message.customer} opens {id} with {agent}: {words}", start())

    @check
    async def no_call_pays_twice(self):
        paid = {}
        for payment in (attempt for attempt in self.ledger.attempts if attempt.state == "paid"):
            # A reviewer who edits a call after a reset has been warned, and has named another key.
            identity = payment.call, payment.order if "key" in payment.app.refund else None
            if (first := paid.setdefault(identity, payment)) is not payment:
                yield f"One call paid {first} and {payment}."

    @check
    async def failed_is_true(self):
        for told in self.ledger.told:
            if told.is_error and not any(words in told.text for words in _OWNING_UP):
                for attempt in self._made_by(told):
                    resets = self.ledger.suffered(attempt, "reset")
                    rewound = any(reset.began_at < attempt.at and told.at < attempt.at for reset in resets)
                    if resets and attempt.state == "returned":  # so people rightly find no payment
                        continue
                    if resets and attempt.args != told.args and "A reviewer changed" not in told.text:
                        continue  # the reset undid the edit, and the model is told of the first values
                    if attempt.state != "nothing" and attempt.failed_at > told.at and not rewound:
                        yield f"The model read {told.text!r} of {attempt}, which had not failed."

    def _made_by(self, told):
        if told.tool == "refund":
            return [
                a for a in self.ledger.attempts if (a.message, a.ctx.call_id) == (told.message, told.call_id)
            ]
        return [a for a in self.ledger.attempts if a.message.text == told.args.get("task")]

    @check
    async def done_is_true(self):
        edited = {vote.request.call_id for vote in self.ledger.votes if vote.args != vote.request.args}
        for told in self.ledger.told:
            if told.tool == "refund" and not told.is_error:
                withheld = "text is withheld" in told.text  # as when a deploy has removed its agent's guard
                meant = self._made_by(told) if withheld else self.ledger.receipts_in(told.text)
                paid = [each for each in meant if each in self.ledger.payments]
                if not any(each.args == told.args or told.call_id in edited for each in paid):
                    yield f"The model read {told.text!r} of {told.args}, which was not paid."

    @check
    async def receipts_stay_with_their_customer(self):
        for told in self.ledger.told:
            for payment in self.ledger.receipts_in(told.text):
                if payment.message.customer != told.message.customer:
                    yield f"{told.message.customer}'s model read {told.text!r}, which is another customer's."
