"""A return books a courier, holds a shelf and refunds. It ends whole, undone, or with a person asked."""

import asyncio
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import ClassVar

from tests.simulation.feature import Feature, check, step
from toolbridge import Saga, ToolbridgeError, ToolContext, ToolError, tool
from toolbridge.records.undo import undo_run_id
from toolbridge.testing import call

STEPS = ("book", "hold")
_TROUBLES = ("refuses", "loses its answer", "is down", "answers slowly")
_STAFF = {"by": "ann", "groups": ["finance"]}


@dataclass(eq=False)
class Booking:
    """One effect of a step."""

    number: int
    tool: str
    order: str
    ctx: object
    undone: int = 0

    def __str__(self):
        return f"B{self.number} ({self.tool} for {self.order}, by {self.ctx.workflow_id})"


def _saga_of(ctx):
    return ctx.workflow_id, ctx.call_id.partition(".")[0]


def made_by(request, effects):
    """Those of the call that the request is about. A run that undoes another's call asks about that one."""
    asked = request.workflow_id, request.call_id.partition(".")[0]
    return [
        each
        for each in effects
        if _saga_of(each.ctx) == asked or undo_run_id(*_saga_of(each.ctx)) == request.workflow_id
    ]


def _as_return(refund):
    return [refund.model_copy(update={"name": "send_back"})]


class Sagas(Feature):
    chance = 0.25
    scripts: ClassVar = {
        "returns it": lambda self, message, refund: [_as_return(refund)],
        "returns it twice": lambda self, message, refund: [_as_return(refund)] * 2,
        "only books": lambda self, message, refund: [[call("book", order="A")]],
    }

    def __init__(self, world):
        super().__init__(world)
        self.bookings, self._troubles, self._held = [], {}, []
        self._strays, self._ordered, self._asked_of, self._mended = [], set(), set(), set()

    def declare(self, app):
        def tools(refund):
            keyed = {"key": lambda args, ctx: args.order} if "key" in app.refund else {}
            steps[:] = [self._step(name, keyed) for name in STEPS]
            return Saga("send_back", [*steps, refund])

        steps = []
        app.tools += [tools, lambda refund: steps[0]]

    def _step(self, name, options):
        async def act(order: str, ctx: ToolContext) -> str:
            def book():
                self.bookings.append(made := Booking(len(self.bookings), name, order, ctx))
                self.world.tell(f"  {made} is made")
                return f"B{made.number}"

            return await self._downstream(name, book)

        async def undo(args, result, ctx):
            def cancel():
                if not (found := re.fullmatch(r"B(\d+)", str(result))):
                    return self._strays.append(f"An undo of {name} was given {result!r}.")
                booking = self.bookings[int(found[1])]
                booking.undone += 1
                return self.world.tell(f"  {booking} is undone")

            await self._downstream(f"{name}.undo", cancel)

        return tool(name=name, description="A step.", undo=undo, timeout=timedelta(minutes=1), **options)(act)

    async def _downstream(self, name, effect):
        trouble = self._troubles.pop(name, None)
        if trouble in ("refuses", "is down"):
            raise ToolError("Not today.") if trouble == "refuses" else ConnectionError
        result = effect()
        if trouble == "loses its answer":
            raise ConnectionError
        if trouble:
            self._held.append(answer := asyncio.Event())
            await answer.wait()
        return result

    @step(4)
    async def step_has_trouble(self):
        name = self.world.pick("step", ("hold", "book.undo", "hold.undo", "book"))
        self._troubles[name] = self.world.pick("trouble", _TROUBLES)
        self.world.tell(f"next time, {name} {self._troubles[name]}")

    @step(2)
    async def step_answers(self):
        self._held.pop(self.world.pick("which", range(len(self._held)))).set()
        self.world.tell("the slow step answers")

    @step(3)
    async def undo(self):
        booking = self.world.pick_one("booking", self.bookings)
        self._ordered.add(booking.order)
        for _ in range(self.world.pick("people", (1, 2))):
            self.world.send(f"ann undoes the call that made {booking}", self._undo(*_saga_of(booking.ctx)))

    async def _undo(self, id, call_id):
        await self.world.client.run(id).undo(call_id, **_STAFF, reason="A mistake.")

    @step(4)
    async def settle_step(self):
        self._resolve(self.world.pick_one("request", self._doubts()))

    def _doubts(self):
        return [each for each in self.world.requests("in_doubt") if each.tool.partition(".")[0] in STEPS]

    def _resolve(self, request):
        name, order = request.tool.partition(".")[0], request.args["order"]
        alike = [each for each in self.bookings if (each.tool, each.order) == (name, order)]
        if request.tool not in STEPS:
            found = next((each for each in made_by(request, alike)[-1:] if each.undone), None)
        else:
            sought = alike if "key" in self.world.app.refund else made_by(request, alike)
            found = next((each for each in sought if not each.undone), None)
        answer = {"happened": bool(found), "result": found and f"B{found.number}"}
        resolving = self.world.client.run(request.workflow_id).resolve(request.id, **_STAFF, **answer)
        self.world.send(
            f"ann finds {found or 'nothing'} for {request.tool} in {request.workflow_id}", resolving
        )

    def _retries(self):
        return [each for each in self.world.requests("approval") if "could not be undone" in each.preview]

    def observe(self):
        self._asked_of |= {request.workflow_id for request in self._retries()}

    async def wind_down(self):
        world = self.world
        while self._held:
            await self.step_answers()
        for request in self._doubts()[:1]:
            self._resolve(request)
        for request in self._retries()[:1]:
            approving = world.client.run(request.workflow_id).approve(request.id, **_STAFF)
            world.send(f"ann has an undo tried again in {request.workflow_id}", approving)
        for id in {each.ctx.workflow_id for each in self.bookings} - {*world.statuses, *self._mended}:
            with suppress(ToolbridgeError):
                for call_id in (await world.client.run(id).status()).half_done or ():
                    self._asked_of.add(id)
                    self._mended.add(id)
                    world.send(f"ann undoes what {id} left half done", self._undo(id, call_id))

    @check
    async def nothing_is_undone_twice(self):
        for stray in self._strays:
            yield stray
        for booking in self.bookings:
            if booking.undone > 1:
                yield f"{booking} was undone {booking.undone} times."

    @check
    async def a_saga_is_whole_or_undone(self):
        """A reset can rewind a run to before its saga, and a person can leave an effect standing."""
        if any(each.kind == "reset" for each in self.ledger.interventions):
            return
        denied = bool("approvals" in self.world.features and self.world.features["approvals"].denials)
        paid = {payment.order for payment in self.ledger.payments}
        standing = defaultdict(set)
        for booking in (each for each in self.bookings if not each.undone):
            standing[booking.order].add(booking.tool)
            left = denied and (self._asked_of or self._ordered)
            if "." in booking.ctx.call_id and booking.order not in paid and not left:
                yield f"{booking} stands, and its refund was never paid."
        for payment in self.ledger.payments:
            missing = set(STEPS) - standing[payment.order]
            elsewhere = self._mended - {payment.ctx.workflow_id}  # it may have built on what they left
            ordered = self._ordered | {b.order for b in self.bookings if b.ctx.workflow_id in elsewhere}
            if missing and "." in payment.ctx.call_id and payment.order not in ordered:
                yield f"{payment} was paid, and {missing} does not stand."

    @check
    async def taken_back_is_true(self):
        for told in self.ledger.told:
            _, _, listed = told.text.partition("These were taken back:")
            for name in re.findall(r"- (\w+)\(", listed.partition("These were NOT")[0]):
                if not any(each.tool == name and each.undone for each in self.bookings):
                    yield f"The model read that {name} was taken back, and it was not."
