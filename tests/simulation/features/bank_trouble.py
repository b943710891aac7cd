"""The bank refuses, is down, is slow, or pays and loses its answer."""

import asyncio
from typing import ClassVar

from tests.simulation.feature import Feature, step
from tests.simulation.ledger import CARD
from toolbridge import ToolError


class BankTrouble(Feature):
    chance = 0.7

    def __init__(self, world):
        super().__init__(world)
        self._held = []

    async def _hold(self):
        self._held.append(answer := asyncio.Event())
        await answer.wait()

    async def _refuses(self, attempt):
        raise ToolError(f"The bank refused card {CARD}.")

    async def _is_down(self, attempt):
        raise ConnectionError(CARD)

    async def _loses_its_answer(self, attempt):
        attempt.app.pay(attempt)
        raise ConnectionError(CARD)

    async def _answers_slowly(self, attempt):
        result = attempt.app.pay(attempt)
        await self._hold()
        return result

    async def _refuses_slowly(self, attempt):
        await self._hold()
        await self._refuses(attempt)

    fates: ClassVar = {
        "answers slowly": _answers_slowly,
        "loses its answer": _loses_its_answer,
        "refuses": _refuses,
        "refuses slowly": _refuses_slowly,
        "is down": _is_down,
    }

    @step(3)
    async def bank_answers(self):
        self._held.pop(self.world.pick("which", range(len(self._held)))).set()
        self.world.tell("the bank answers")

    async def wind_down(self):
        while self._held:
            await self.bank_answers()
