"""The customer has a message answered again, and the model makes the same calls as before."""

from tests.simulation.feature import Feature, check, step


class Regenerating(Feature):
    chance = 0.15
    needs = ("chats",)

    def __init__(self, world):
        super().__init__(world)
        self._replaced = {}

    @step(3)
    async def regenerate(self):
        said = [m for m in self.ledger.messages.values() if m.root == "chat" and m.script]
        first = self.world.pick_one("message", [m for m in said if m.accepted_at < self.ledger.tick()])
        again = self.ledger.add_message("chat", "c1", script=first.script)
        again.turns = again.script(again)
        self._replaced[again] = first
        chat = self.world.features["chats"].handle()
        sending = chat.submit(again.text, again.id, replaces=first.id)
        self.world.send(f"c1 sends {first.id} again, as {again.id}", sending)

    @check
    async def a_new_answer_repeats_no_effect(self):
        acted = {attempt.message.original for attempt in self.ledger.attempts}
        for again, first in self._replaced.items():
            if {again, first} <= acted and not any(
                each.kind == "reset" for each in self.ledger.interventions
            ):
                yield f"{again.id} had an effect, though it replaced {first.id}, which had one."
