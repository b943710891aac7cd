"""A reviewer is revoked, and is added again only once the scenario winds down."""

from datetime import UTC, datetime

from tests.simulation.feature import Feature, Impossible, check, step
from toolbridge.records.people import Revocation
from toolbridge.temporal.revocations import Revocations

from .approvals import first_try, is_short, votes_for


class Revoking(Feature):
    chance = 0.2
    needs = ("approvals",)

    def __init__(self, world):
        super().__init__(world)
        self._name = self._revocation = self._revoked_at = self._restored_at = None

    async def _publish(self):
        client = self.world.client
        await Revocations(client.temporal, client.settings.queue_prefix).publish(self._name, self._revocation)
        self._revoked_at = self._revoked_at or self.ledger.tick()

    @step(4)
    async def revoke(self):
        if self._name:
            raise Impossible
        self._name, self._revocation = (
            self.world.pick("who", ("ann", "bob")),
            Revocation(at=datetime.now(UTC)),
        )
        self.world.send(f"{self._name} is revoked", self._publish())

    async def wind_down(self):
        if self._name and not self._restored_at:
            await self.world.settle(1)
            self._revocation.restored_at, self._restored_at = datetime.now(UTC), self.ledger.tick()
            self.world.send(f"{self._name} is added again", self._publish())

    @check
    async def a_revoked_vote_is_void(self):
        for attempt in {first_try(self.ledger, each) for each in self.ledger.attempts if self._revoked_at}:
            votes = votes_for(self.ledger, attempt)
            standing = [vote for vote in votes if vote.by != self._name or vote.at > self._restored_at]
            too_early = not is_short(self.ledger, attempt, [v for v in votes if v.at < self._revoked_at])
            if is_short(self.ledger, attempt, standing) and not too_early:
                yield f"{attempt} ran on a vote by {self._name}, who had been revoked."
