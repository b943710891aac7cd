"""Refunds wait for one person, or two if they are large. People approve, deny and edit."""

from datetime import timedelta

from tests.simulation.feature import Feature, check, step
from tests.simulation.ledger import Vote

GROUPS = {"ann": ["finance"], "bob": ["finance"], "cyd": ["finance"], "lee": ["leads"], "sam": ["finance"]}


def votes_for(ledger, attempt):
    """Those sent before it, by people who saw these values."""
    earlier = (vote for vote in ledger.votes if vote.call == attempt.call and vote.at < attempt.at)
    return [vote for vote in earlier if attempt.args.items() <= vote.args.items()]


def first_try(ledger, attempt):
    """The gate is worked out for this one. A retry of it goes ahead on the same terms."""
    return next(each for each in ledger.attempts if (each.call, each.args) == (attempt.call, attempt.args))


def is_short(ledger, attempt, votes):
    first = first_try(ledger, attempt)
    needed = min(each.app.quorum(each, each.ctx) for each in (first, attempt))
    return len({vote.by for vote in votes}) < needed


class Approvals(Feature):
    chance = 0.6
    changes = ("a larger quorum", "a new parameter")

    def __init__(self, world):
        super().__init__(world)
        self.denials, self.verdicts = [], []

    def declare(self, app):
        app.approval["timeout"] = timedelta(minutes=10)
        app.quorum = lambda args, ctx: 1 + (args.cents > 100) + ("a larger quorum" in app.changes)

    def _pick(self):
        request = self.world.pick_one("request", self.world.requests("approval"))
        return request, self.world.pick("by", sorted(GROUPS, key=lambda name: name in request.votes))

    def _run_for(self, request):
        """A sub-agent's request can be decided through its parent too."""
        through_parent = request.parent and self.world.pick("through", ("child", "parent")) == "parent"
        return self.world.client.run(request.parent if through_parent else request.workflow_id)

    async def _vote(self, run, request, by, args=None, preview=None):
        shown = request.preview if args is None else preview and preview.text
        vote = Vote(self.ledger.tick(), by, request, args or request.args, shown)
        self.ledger.votes.append(vote)
        seen = preview and preview.seen
        verdict = await run.approve(request.id, by=by, groups=GROUPS[by], args=args, seen=seen)
        self.verdicts.append((run, vote, verdict))

    @step(8)
    async def approve(self):
        request, by = self._pick()
        line = f"{by} approves {request.preview!r} in {request.workflow_id}"
        self.world.send(line, self._vote(self._run_for(request), request, by))

    @step(3)
    async def edit(self):
        (request, by), pick = self._pick(), self.world.pick
        args = {"order": pick("order", "AB"), "cents": pick("cents", (20, 50, 900))}
        run, reads = self._run_for(request), pick("reads", (False, True))

        async def edit():
            await self._vote(
                run, request, by, args, await run.preview(request.id, args=args) if reads else None
            )

        self.world.send(f"{by} edits {request.preview!r} in {request.workflow_id} to {args}", edit())

    @step(2)
    async def deny(self):
        request, by = self._pick()
        run = self._run_for(request)

        async def deny():
            if (await run.deny(request.id, by=by, groups=GROUPS[by])).status == "settled":
                self.denials.append((self.ledger.tick(), (request.workflow_id, request.call_id)))

        self.world.send(f"{by} denies {request.preview!r} in {request.workflow_id}", deny())

    async def wind_down(self):
        if self.world.requests("approval"):
            await self.approve()

    @check
    async def its_quorum_saw_it(self):
        for attempt in self.ledger.attempts:
            if is_short(self.ledger, attempt, votes_for(self.ledger, attempt)):
                yield f"{attempt} ran without its quorum."

    @check
    async def a_denial_stands(self):
        for at, call in self.denials:
            for attempt in self.ledger.attempts:
                if attempt.call == call and attempt.at > at and not self.ledger.suffered(attempt, "reset"):
                    yield f"{attempt} ran after it was denied."
