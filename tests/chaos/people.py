"""Customers who start refunds, and reviewers who work from the inbox."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from toolbridge import DecisionRefused, Result, RunFailed, ToolbridgeError

TOOLS = ("once", "reconciled", "idempotent", "keyed")
STUCK_AFTER = 240  # seconds
SURE_AFTER = timedelta(seconds=10)  # a careful person waits out `timeout + settle` before saying "it did not"


@dataclass(eq=False)
class Case:
    order: str
    tool: str
    cents: int
    times: int
    lag: float
    verdict: str
    votes: list = field(default_factory=list)
    """(when it was first sent, who, cents) for each approval."""
    acknowledged: list = field(default_factory=list)
    result: Result | None = None

    @classmethod
    def drawn(cls, rng, number):
        tool = TOOLS[number % len(TOOLS)]
        verdict = rng.choices(["approve", "edit", "deny"], [7, 1.5, 1.5])[0]
        times = 2 if tool == "keyed" and verdict == "approve" else 1
        return cls(
            f"order-{number}", tool, rng.choice([5400, 5400, 31050]), times, rng.uniform(0.2, 1), verdict
        )


async def despite_outages(action):
    while True:
        try:
            return await action()
        except (DecisionRefused, RunFailed):
            raise
        except ToolbridgeError:
            await asyncio.sleep(0.5)


class People:
    def __init__(self, client, fleet, cases):
        self._client, self._fleet = client, fleet
        self._cases = {case.order: case for case in cases}

    async def see_through(self, case):
        prompt = json.dumps({name: getattr(case, name) for name in ("tool", "order", "cents", "times")})
        with suppress(TimeoutError, RunFailed):
            async with asyncio.timeout(STUCK_AFTER):
                run = await despite_outages(
                    lambda: self._client.start("refunds", prompt, id=case.order, context={"lag": case.lag})
                )
                case.result = await despite_outages(run.result)

    async def watch_inbox(self):
        """Each request is answered once, so a decision that was lost would also leave its run stuck."""
        answered = set()
        async with asyncio.TaskGroup() as tasks:
            while True:
                for request in await despite_outages(self._client.pending):
                    if request.id not in answered:
                        answered.add(request.id)
                        tasks.create_task(self._answer(self._cases[request.workflow_id], request))
                await asyncio.sleep(0.3)

    async def _answer(self, case, request):
        run, reviewers = self._client.run(case.order), [f"reviewer-{n + 1}" for n in range(request.quorum)]
        if request.kind == "in_doubt":
            if not self._paid(case):
                await asyncio.sleep((request.opened_at + SURE_AFTER - datetime.now(UTC)).total_seconds())
            happened = self._paid(case)
            for by in reviewers[:1] if happened else reviewers:
                await self._send(case, run.resolve, request, by, happened=happened)
        elif case.verdict == "deny":
            await self._send(case, run.deny, request, "reviewer-1")
        elif case.verdict == "edit" and request.args["cents"] == case.cents:
            await self._send(
                case, run.approve, request, "reviewer-1", args=request.args | {"cents": case.cents - 1}
            )
        else:
            for by in reviewers[len(request.votes) :]:
                await self._send(case, run.approve, request, by)

    def _paid(self, case):
        return any(payment["order"] == case.order for payment in self._fleet.payments())

    async def _send(self, case, decide, request, by, **fields):
        if decide.__name__ == "approve":
            case.votes.append((datetime.now(UTC).timestamp(), by, fields.get("args", request.args)["cents"]))
        with suppress(DecisionRefused):  # a repeat of one that got through just before an outage
            await despite_outages(lambda: decide(request.id, by=by, **fields))
            case.acknowledged.append((request.id, by))
