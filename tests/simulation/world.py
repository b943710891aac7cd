"""Playing one scenario: taking its steps through the public client, winding down, and running the checks."""

import asyncio
import math
import random
import time
import traceback
from dataclasses import replace
from functools import partial

from toolbridge import Client, ToolbridgeError
from toolbridge.settings import Settings
from toolbridge.testing import call

from .app import App
from .feature import Impossible, all_features, with_needs
from .ledger import Intervention, Ledger
from .scenario import Fault, Outcome, Step

RUN = "toolbridge.run"
_LASTING = ("toolbridge.key", "toolbridge.quota", "toolbridge.pauses", "toolbridge.revocation")
_FEWEST_STEPS, _MOST_STEPS = 3, 10
_ROUNDS = 50
# The last few let a lost attempt be waited out, when it is resolved after the longest pause.
_PAUSES = (5, 70, 70, 400, 4000, 90_000, 70, 70, 70, 70)
"""Seconds to let pass while winding down, each when nobody has anything to do."""


class _Broken(Exception):
    """A workflow's task has failed, so whatever followed would only repeat that."""


class World:
    def __init__(self, server, scenario, settings, *, calm=False):
        """With `calm`, the steps that the seed chooses do not overlap."""
        self.server, self.ledger = server, Ledger()
        self._scenario, self._settings, self._calm = scenario, settings, calm
        self.features = {name: all_features()[name](self) for name in with_needs(scenario.features)}
        self.app = self.client = None
        self.has_worker = False
        self.frozen = []
        self.runs = []
        """Every run that has been seen, open or not."""
        self.statuses = {}
        """Of the open runs, as people last saw them. Steps that overlap act on an old view."""
        self._positions, self._sending, self._story, self._faults = {}, [], [], []
        self._messages_left = math.inf
        self._rng, self._step, self._taken = None, None, []

    # For features

    def pick(self, name, options):
        """One of the options, which are plain values. A failure shrinks towards the first."""
        if not (options := list(options)):
            raise Impossible
        if self._rng:  # each scenario has a favourite, so that rare choices come together too
            favourite = random.Random(f"{name} {self._scenario.seed}").choice(options)
            chosen = self._rng.choice([options[0], favourite, favourite, self._rng.choice(options)])
            self._step.choices |= {} if chosen == options[0] else {name: chosen}
        chosen = self._step.choices.get(name)
        return chosen if chosen in options else options[0]

    def pick_one(self, name, things):
        """For things that have no plain name, such as requests."""
        return things[self.pick(name, range(len(things)))]

    def tell(self, line):
        self._story.append(line)

    def send(self, line, sending):
        """Someone uses the client, while all else goes on. They may be refused."""

        async def use_client():
            try:
                await sending
            except ToolbridgeError as refusal:
                self.tell(f"  refused ({line}): {refusal}")
            except Exception:
                self._faults.append(Fault("client_works", f"{line}: {traceback.format_exc()}"))

        self.tell(line)
        self._sending.append(asyncio.create_task(use_client()))

    def intervene(self, kind, workflow_id, sending):
        noted = Intervention(kind, workflow_id, self.ledger.tick())
        self.ledger.interventions.append(noted)

        async def send():
            await sending
            noted.at = self.ledger.tick()

        self.send(f"{kind} {workflow_id}", send())

    def offered(self, kind):
        """The `scripts` or `fates` of all the features."""
        features = self.features.values()
        return {name: partial(f, each) for each in features for name, f in getattr(each, kind).items()}

    def compose(self, root, customer):
        """A new message, with what the model and the bank will make of it."""
        if not self._messages_left:  # a few, each with much that happens to it, find more than many
            raise Impossible
        self._messages_left -= 1
        fate, script = self.pick("bank", self.offered("fates")), self.pick("model", self.offered("scripts"))
        refund = call("refund", order=self.pick("order", "AAB"), cents=self.pick("cents", (50, 50, 900)))
        message = self.ledger.add_message(root, customer, fates=[fate])
        message.script = partial(self.offered("scripts")[script], refund=refund)
        message.turns = message.script(message)
        return message, f"{message.id}, for which the model {script}: {refund.arguments}"

    def client_of(self, tenant):
        return self.client.tenant(tenant) if tenant else self.client

    def requests(self, kind):
        found = ((id, request) for id, status in self.statuses.items() for request in status.requests)
        return [request for id, request in found if request.workflow_id == id and request.kind == kind]

    async def start_worker(self, changes=None):
        """It takes the place of the present one, which finishes what it has."""
        self.app = App(self, self.app.changes if changes is None else changes)
        for feature in self.features.values():
            feature.declare(self.app)
        agents = self.app.agents()
        settings = Settings(_env_file=None, **self._settings | self.app.settings)
        self.client = Client(self.server.temporal, settings)
        await self.server.start_worker(agents, settings)
        self.has_worker = True

    async def settle(self, seconds=0):
        await self.server.settle(seconds)
        if unfinished := [task for task in self._sending if not task.done()]:
            await asyncio.wait(unfinished, timeout=15)
            await self.server.settle()
        if self.server.faults:
            raise _Broken
        if self.has_worker:
            self.ledger.calm_at.append(self.ledger.tick())
            await self._look()
            for feature in self.features.values():
                feature.observe()

    async def _look(self):
        workflows = await self.server.open_workflows()
        positions = {id: position for id, (kind, position) in workflows.items() if kind == RUN}
        self.runs += [id for id in positions if id not in self.runs]
        if positions != self._positions:
            same = (id for id in positions if positions[id] == self._positions.get(id))
            known = {id: self.statuses[id] for id in same if not self.statuses[id].parent}
            open_runs = [id for id in self.runs if id in positions]
            self.statuses = {id: known.get(id) or await self.client.run(id).status() for id in open_runs}
            self._positions = positions

    # Playing

    async def play(self):
        began = time.monotonic()
        await self.start_worker(changes=())
        try:
            await (self._repeat_steps() if self._scenario.steps else self._choose_steps())
            await self._wind_down()
            for feature in self.features.values():
                for name, check in feature.marked("is_check").items():
                    self._faults += [Fault(name, text) async for text in check(feature)]
        except _Broken:
            pass
        except Exception:
            self._faults.append(Fault("client_works", traceback.format_exc(-3)))
        faults = [Fault("workflows_work", text) for text in self.server.faults] + self._faults
        scenario = replace(self._scenario, steps=self._taken)
        return Outcome(scenario, self._story, faults, self._ending(), time.monotonic() - began)

    def _steps_on_offer(self):
        features = self.features.values()
        return {name: (each, method) for each in features for name, method in each.marked("weight").items()}

    async def _repeat_steps(self):
        for step in self._scenario.steps:
            await self._take(step)

    async def _choose_steps(self):
        rng = self._rng = random.Random(f"steps {self._scenario.seed}")
        offered = self._steps_on_offer()
        weights = {name: method.weight * rng.choice((0.3, 1, 4)) for name, (_, method) in offered.items()}
        self._messages_left = rng.choice((1, 2, 2, 3))
        overlap = 0 if self._calm else rng.choice((0.1, 0.4, 0.7))
        count = rng.randint(_FEWEST_STEPS, _MOST_STEPS)
        for name in rng.choices(list(weights), weights.values(), k=50 * count):
            step = Step(name)
            if rng.random() < (overlap if self.statuses else overlap / 3):
                pace = rng.choice([{"held": True}, {"moves": math.floor(rng.expovariate(1 / 20))}])
                step.choices = {**pace, "shuffle": rng.randrange(100)}
            elif not self._calm:
                step.choices = {"shuffle": rng.randrange(100)}
            await self._take(step)
            if len(self._taken) == count:
                break

    async def _take(self, step):
        self._step = step
        if not (offered := self._steps_on_offer().get(step.name)):
            return
        self._taken.append(step)
        try:
            await offered[1](offered[0])
        except Impossible:
            self._taken.pop()
            return
        self.server.shuffle(step.choices.get("shuffle", 0))
        if step.choices.get("held"):
            await self.server.hold_tasks(True)
            await self.server.move(math.inf)
            self.tell("  before any workflow task:")
        elif "moves" in step.choices:
            await self.server.hold_tasks(False)
            await self.server.move(step.choices["moves"])
            self.tell(f"  after only {step.choices['moves']} moves:")
        else:
            await self.settle()

    async def _wind_down(self):
        self._rng, self._step = None, Step("wind down")
        self.tell("winding down:")
        if not self.has_worker:
            await self.start_worker()
        await self.settle()
        pauses = list(_PAUSES)
        for _ in range(_ROUNDS):
            lines = len(self._story)
            for feature in self.features.values():
                await feature.wind_down()
            if len(self._story) > lines:
                await self.settle()
            elif not await self._unfinished():
                return
            elif pauses:
                await self.settle(pauses.pop(0))
        self._faults += [Fault("no_run_is_stuck", f"{id} is still open.") for id in await self._unfinished()]

    async def _unfinished(self):
        return [id for id, (kind, _) in (await self.server.open_workflows()).items() if kind not in _LASTING]

    def _ending(self):
        return {
            "paid": sorted((paid.message.id, paid.order, paid.cents) for paid in self.ledger.payments),
            "told": sorted((told.message.id, told.tool, told.is_error) for told in self.ledger.told),
        }
