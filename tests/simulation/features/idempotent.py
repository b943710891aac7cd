"""The bank honours an idempotency key for 24 hours, and the tool says so."""

from tests.simulation.feature import Feature

_DAY = 86_400


class Idempotent(Feature):
    chance = 0.3

    def declare(self, app):
        app.refund |= {"effect": "idempotent", "attempts": 3}
        pay = app.pay

        def pay_once(attempt):
            for earlier in self.ledger.attempts:
                same = earlier.ctx.idempotency_key == attempt.ctx.idempotency_key
                if same and earlier.state not in ("nothing", "failed") and attempt.time - earlier.time < _DAY:
                    return earlier.answer if earlier.state == "pending" else earlier.receipt
            attempt.answer = pay(attempt)
            return attempt.answer

        app.pay = pay_once
