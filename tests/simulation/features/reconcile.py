"""The tool can ask the bank whether a refund happened. A payment can land after its attempt has failed."""

import asyncio
from contextvars import Context
from datetime import timedelta
from typing import ClassVar

from tests.simulation.feature import Feature
from toolbridge import NOT_HAPPENED


class Reconcile(Feature):
    chance = 0.35

    def __init__(self, world):
        super().__init__(world)
        self._unseen = set()

    def declare(self, app):
        app.refund |= {"reconcile": self._find, "settle": timedelta(seconds=30)}

    def _find(self, args, ctx):
        sought = (ctx.idempotency_key, args.order, args.cents)
        for each in self.ledger.attempts:
            if (each.ctx.idempotency_key, each.order, each.cents) == sought and each not in self._unseen:
                if each.state == "paid":
                    return each.receipt
                if each.state == "pending":
                    return None
        return NOT_HAPPENED

    async def _shows_it_late(self, attempt):
        attempt.app.pay(attempt)
        self._unseen.add(attempt)
        asyncio.get_running_loop().call_later(25, self._unseen.remove, attempt, context=Context())
        raise ConnectionError

    fates: ClassVar = {"pays, and shows it late": _shows_it_late}
