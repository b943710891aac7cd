"""An approver asks what came of their decision."""

from tests.simulation.feature import Feature, check, step


class FollowUps(Feature):
    chance = 0.2
    needs = ("approvals",)

    def __init__(self, world):
        super().__init__(world)
        self._answers = []

    @step(4)
    async def follow_up(self):
        run, vote, verdict = self.world.pick_one("decision", self.world.features["approvals"].verdicts[::-1])

        async def ask():
            asked_at = self.ledger.tick()
            self._answers.append((asked_at, vote, await run.follow_up(verdict.decision.id)))

        self.world.send(f"{vote.by} follows up {vote.request.preview!r} in {run.id}", ask())

    @check
    async def follow_ups_are_true(self):
        for asked_at, vote, answer in self._answers:
            for paid in self.ledger.payments:
                of_call = paid.call == vote.call and not self.ledger.suffered(paid, "reset")
                if of_call and paid.at < asked_at and answer.message.startswith(("It has not", "It did not")):
                    yield f"{vote.by} read {answer.message!r} of {paid}."
