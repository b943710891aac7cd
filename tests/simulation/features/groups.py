"""Only finance may decide, and leads too after two minutes. Whoever started the run may not."""

from collections import defaultdict
from datetime import timedelta

from tests.simulation.feature import Feature, check

from .approvals import GROUPS, is_short, votes_for

_ESCALATION = timedelta(minutes=2)


class Groups(Feature):
    chance = 0.2
    needs = ("approvals",)

    def __init__(self, world):
        super().__init__(world)
        self._opened = defaultdict(set)

    def observe(self):
        """A reset replaces a request before anyone has voted on it, and escalation counts from the first."""
        for request in self.world.requests("approval"):
            self._opened[request.workflow_id, request.call_id].add(request.opened_at)

    def declare(self, app):
        app.approval |= {"groups": ["finance"], "exclude_starter": True, "escalate": {_ESCALATION: ["leads"]}}

    @check
    async def its_approvers_were_entitled(self):
        for attempt in self.ledger.attempts:
            entitled = [vote for vote in votes_for(self.ledger, attempt) if self._may(vote, attempt)]
            if is_short(self.ledger, attempt, entitled):
                yield f"{attempt} ran on the vote of someone who could not decide it when they did."

    def _may(self, vote, attempt):
        voted_on = {other.request.opened_at for other in self.ledger.votes if other.call == vote.call}
        asked_at = min(voted_on | self._opened[vote.call])
        escalated = vote.time >= (asked_at + _ESCALATION).timestamp()
        return vote.by != attempt.ctx.started_by and ("finance" in GROUPS[vote.by] or escalated)
