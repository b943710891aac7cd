"""A customer writes to one chat again and again, and may interrupt it."""

from datetime import timedelta

from tests.simulation.feature import Feature, Impossible, check, step
from tests.simulation.ledger import CARD

_ID = "chat"
_EARLIER = [{"role": "assistant", "content": f"Earlier, you gave the card {CARD}."}]


class Chats(Feature):
    chance = 0.45

    def handle(self):
        options = {"context": {"customer": "c1"}, "idle_timeout": timedelta(minutes=12)}
        return self.world.client.chat("support", id=_ID, by="sam", history=_EARLIER, **options)

    @step(4)
    async def say(self):
        message, words = self.world.compose(_ID, "c1")
        self.world.send(f"c1 writes to the chat: {words}", self._post(message))

    @step(1)
    async def remark(self):
        """A message that needs no call, and may find the chat busy or closed."""
        if _ID not in self.world.runs:
            raise Impossible
        message = self.ledger.add_message(_ID, "c1")
        self.world.send(f"c1 writes to the chat: {message.id}", self._post(message))

    @step(3)
    async def interrupt(self):
        if _ID not in self.world.statuses:
            raise Impossible
        message = self.ledger.add_message(_ID, "c1")
        self.world.intervene("interrupt", _ID, self._post(message, interrupt=True))

    async def _post(self, message, **options):
        await self.handle().post(message.text, id=message.id, **options)
        message.accepted_at = self.ledger.tick()

    async def wind_down(self):
        if (status := self.world.statuses.get(_ID)) and not status.backlog.closing:
            self.world.send("c1 closes the chat", self.handle().close())

    @check
    async def an_accepted_message_is_read(self):
        if any(each.workflow_id == _ID and each.kind != "interrupt" for each in self.ledger.interventions):
            return
        read = {text.split()[0] for _, text in self.ledger.read if text}
        for message in self.ledger.messages.values():
            accepted = message.root == _ID and message.accepted_at < self.ledger.tick()
            if accepted and message.id not in read and not await self._in_history(message):
                yield f"{message.id} was accepted, and is nowhere."

    async def _in_history(self, message):
        return any(said["content"].startswith(f"{message.id} ") for said in await self.handle().history())
