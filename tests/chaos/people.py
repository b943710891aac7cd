"""Customers who start refunds, operators who reset them, and reviewers who work from the inbox."""

import asyncio
import json
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from temporalio.service import RPCError

from tests.support.resetting import reset
from toolbridge import DecisionRefused, RunFailed, ToolbridgeError
from toolbridge.records.tenants import under

# Only `idempotent` and `keyed` send the payment service an idempotency key.
TOOLS = ("once", "reconciled", "idempotent", "keyed", "remembered", "awaited", "limited", "exchange")
STEPS = ("reserve", "courier")
TENANTS = (None, "north", "south")
STOP = "Stop, wrong order."
STUCK_AFTER = 300  # seconds


@dataclass(eq=False)
class Case:
    """One order, which must be paid once at most."""

    order: str
    tool: str
    cents: int
    times: int
    verdict: str
    context: dict
    tickets: dict
    """For each run's ID, the seconds before it starts."""
    reset: str | None
    road: str
    """`direct`, through a `child`, or in a chat that is `interrupted`."""
    votes: list = field(default_factory=list)
    """(when it was first sent, who, cents) for each approval."""
    acknowledged: list = field(default_factory=list)
    results: dict = field(default_factory=dict)
    """For each ticket, the record of the run that had the refund's tool."""

    @classmethod
    def drawn(cls, rng, number):
        """Each tenant has the same ticket IDs and keys. Only the bank's log tells their orders apart."""
        number, tenant = number // len(TENANTS), TENANTS[number % len(TENANTS)]
        order, tool = f"{tenant or 'plain'}/order-{number}", TOOLS[number % len(TOOLS)]
        verdict = rng.choices(["approve", "edit", "deny"], [7, 1.5, 1.5])[0]
        verdict = "deny" if tool == "exchange" and rng.random() < 0.4 else verdict
        delays = [0, rng.uniform(0, 3), rng.uniform(5, 20)] if tool == "remembered" else [0]
        road = rng.choices(["direct", "child", "interrupted"], [7, 2, 1])[0]
        reset = rng.choices([None, "once it has paid", "at its end"], [18, 1, 1])[0]
        return cls(
            order,
            tool,
            cents=rng.choice([5400, 5400, 31050]),
            times=2 if tool == "keyed" and verdict == "approve" else 1,
            verdict=verdict,
            context={"lag": rng.uniform(0.2, 1), "drops": rng.random() < 0.05, "shop": number // 40},
            tickets={under(tenant, f"order-{number}.{n}"): delay for n, delay in enumerate(delays)},
            reset=None if road == "interrupted" else reset,
            road=road,
        )

    @property
    def finished(self):
        return len(self.results) == len(self.tickets)


def bookings(fleet, order, step):
    """How often the step has had its effect, and how often that was undone."""
    logs = (fleet.requests(path) for path in ("/book", "/unbook"))
    return [sum((each["order"], each["step"]) == (order, step) for each in log) for log in logs]


async def despite_outages(action):
    while True:
        try:
            return await action()
        except (DecisionRefused, RunFailed):
            raise
        except (ToolbridgeError, RPCError):
            await asyncio.sleep(0.5)


class People:
    def __init__(self, client, fleet, cases):
        self._client, self._fleet = client, fleet
        self._cases = {case.order: case for case in cases}
        self.done = Counter()

    async def see_through(self, case):
        await asyncio.gather(*(self._ticket(case, id) for id in case.tickets))

    async def _ticket(self, case, id):
        prompt = json.dumps({name: getattr(case, name) for name in ("tool", "order", "cents", "times")})
        await asyncio.sleep(case.tickets[id])
        with suppress(TimeoutError, RunFailed):
            async with asyncio.timeout(STUCK_AFTER):
                see_through = self._interrupted if case.road == "interrupted" else self._run
                case.results[id] = await see_through(case, id, prompt)

    async def _run(self, case, id, prompt):
        agent = "triage" if case.road == "child" else "refunds"
        run = await despite_outages(lambda: self._client.start(agent, prompt, id=id, context=case.context))
        if case.reset and id.endswith(".0"):
            await self._reset(case, run)
        result = await despite_outages(run.result)
        if not (child := result.calls[0].child):
            return result
        self.done["child"] += 1
        try:
            return await despite_outages(self._client.run(child).result)
        except RunFailed as failure:
            if not case.reset:  # which cancels a child that it has cut off
                raise
            return failure.record

    async def _interrupted(self, case, id, prompt):
        chat = self._client.chat("refunds", id=id, context=case.context)
        asked = await despite_outages(lambda: chat.post(prompt, id="refund"))
        await asyncio.sleep(random.Random(id).uniform(0, 8))
        await despite_outages(lambda: chat.send(STOP, id="stop", interrupt=True))
        await despite_outages(chat.close)
        result = await despite_outages(asked.result)
        self.done["interrupt"] += result.stopped == "interrupted"
        return result

    async def _reset(self, case, run):
        """To any workflow task of the run."""
        ending = asyncio.create_task(despite_outages(run.result))
        while not (ending.done() or (case.reset == "once it has paid" and self._paid(case))):
            await asyncio.wait([ending], timeout=0.2)
        ending.cancel()
        events = (await despite_outages(run.handle.fetch_history)).events
        tasks = [
            event.event_id for event in events if event.HasField("workflow_task_completed_event_attributes")
        ]
        await despite_outages(lambda: reset(run, random.Random(case.order).choice(tasks)))
        self.done["reset"] += 1

    async def watch_inbox(self):
        """Each request is answered once, so a decision that was lost would also leave its run stuck."""
        answered = set()
        async with asyncio.TaskGroup() as tasks:
            while True:
                for request in await despite_outages(self._client.pending):
                    if (request.id, request.opened_at) not in answered:
                        answered.add((request.id, request.opened_at))
                        tasks.create_task(self._answer(request))
                await asyncio.sleep(0.3)

    async def call_back(self):
        """The bank's webhook. It can come before the tool has returned, and comes twice."""
        heard = 0

        async def deliver(payment):
            for pause in (random.Random(payment["order"]).choice([0, 2]), 1):
                await asyncio.sleep(pause)
                run = self._client.run(payment["run"])
                with suppress(DecisionRefused):
                    await despite_outages(partial(run.complete, payment["call"], result="paid"))
                    self.done["callback"] += 1

        async with asyncio.TaskGroup() as tasks:
            while True:
                for payment in self._fleet.payments()[heard:]:
                    heard += 1
                    if payment["tool"] == "awaited":
                        tasks.create_task(deliver(payment))
                await asyncio.sleep(0.1)

    async def _answer(self, request):
        case = self._cases[request.args.get("order") or json.loads(request.args["task"])["order"]]
        run, reviewers = (
            self._client.run(request.workflow_id),
            [f"reviewer-{n + 1}" for n in range(request.quorum)],
        )
        if request.undoes and request.kind == "approval":  # an undo has failed, and is tried again
            with suppress(DecisionRefused):
                await despite_outages(lambda: run.approve(request.id, by="reviewer-1"))
        elif request.kind == "in_doubt":
            if request.may_land_until and not self._happened(case, request.tool):  # as the request tells them
                await asyncio.sleep((request.may_land_until - datetime.now(UTC)).total_seconds())
            happened = self._happened(case, request.tool)
            for by in reviewers[:1] if happened else reviewers:
                await self._send(case, run.resolve, request, by, happened=happened)
        elif case.verdict == "deny":
            for by in reviewers:
                forged = {"request_id": request.id, "action": "approve", "by": by}
                with suppress(RPCError):
                    await run.handle.signal("decide", forged)
                    self.done["unsigned approval"] += 1
            await self._send(case, run.deny, request, "reviewer-1")
        elif case.verdict == "edit" and request.args["cents"] == case.cents:
            await self._send(
                case, run.approve, request, "reviewer-1", args=request.args | {"cents": case.cents - 1}
            )
        else:
            for by in [by for by in reviewers if by not in request.votes]:
                await self._send(case, run.approve, request, by)

    def _happened(self, case, tool):
        step, _, undo = tool.partition(".")
        if step not in STEPS:
            return self._paid(case)
        booked, unbooked = bookings(self._fleet, case.order, step)
        return booked == unbooked if undo else booked > unbooked

    def _paid(self, case):
        return any(payment["order"] == case.order for payment in self._fleet.payments())

    async def _send(self, case, decide, request, by, **fields):
        if decide.__name__ == "approve":
            case.votes.append((datetime.now(UTC).timestamp(), by, fields.get("args", request.args)["cents"]))
        try:
            await despite_outages(lambda: decide(request.id, by=by, **fields))
            case.acknowledged.append((request.id, by))
        except (
            DecisionRefused
        ) as refusal:  # mostly a repeat after an outage, or a late result got there first
            if "could not be previewed" in str(refusal):
                await self._send(case, decide, request, by, **fields)
