"""Another customer has the chat's ID, and opens it with their own context."""

from tests.simulation.feature import Feature, Impossible, check, step


class Strangers(Feature):
    chance = 0.1
    needs = ("chats",)

    def __init__(self, world):
        super().__init__(world)
        self._allowed = []

    @step(2)
    async def open_anothers_chat(self):
        if "chat" not in self.world.runs:
            raise Impossible
        chat = self.world.client.chat("support", id="chat", context={"customer": "c2"})
        method = self.world.pick("method", ("history", "status", "close", "cancel"))

        async def attempt():
            await getattr(chat, method)()
            self._allowed.append(method)

        self.world.send(f"c2 calls {method} on c1's chat", attempt())

    @check
    async def a_chat_is_its_customers_alone(self):
        for method in self._allowed:
            yield f"c2 could call {method} on c1's chat."
