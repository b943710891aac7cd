"""What goes wrong."""

import asyncio
import json
import random
import signal
import time
from collections import Counter
from contextlib import suppress

from tests.support.vendor import Call, Failure, Reply
from tests.support.waiting import eventually

WORKERS = 3
LONGEST_FREEZE = 8  # seconds: past a heartbeat timeout, and within the tools' `timeout + settle`


class FlakyModel:
    """Asks for the refund, for some orders twice, and repeats its result. One request in seven fails."""

    def __init__(self, seed):
        self._seed, self._asked, self.done = seed, Counter(), Counter()

    def __call__(self, request):
        plan = json.loads(request.messages[0].text)
        self._asked[plan["order"]] += 1
        rng = random.Random(f"{self._seed} {plan['order']} {self._asked[plan['order']]}")
        fault = rng.choice(["model 429", "model 500", "cut stream"]) if rng.random() < 1 / 7 else None
        self.done.update(filter(None, [fault]))
        if fault in ("model 429", "model 500"):
            return Failure(int(fault[-3:]), retry_after=1)
        cut = rng.choice(["cut", "reset"]) if fault else None
        if request.results:
            return Reply(request.results[0].text, fault=cut)
        arguments = {"order": plan["order"], "cents": plan["cents"]}
        return Reply(calls=[Call(plan["tool"], arguments)] * plan["times"], fault=cut)


class Saboteur:
    def __init__(self, rng, fleet, server):
        self._rng, self._fleet, self._server = rng, fleet, server
        self._workers, self._busy = [], asyncio.Lock()
        self.outages_due = 0
        self.done = Counter()
        self.killed_at = {}
        self.disturbances = []  # (from, to) for each freeze and outage

    async def hire(self):
        self._workers += await asyncio.gather(
            *(self._fleet.worker() for _ in range(WORKERS - len(self._workers)))
        )

    async def rest(self):
        """Finish the fault under way, and begin no other."""
        await self._busy.acquire()

    async def run(self):
        menu = [self._kill_a_payer] * 5 + [self._kill] * 2 + [self._freeze, self._deploy]
        fault = self._kill_a_payer
        while True:
            async with self._busy:
                await (self._kill_the_server() if self.outages_due else fault())
                await self.hire()
            fault = self._rng.choice(menu)
            await asyncio.sleep(self._rng.uniform(0.5, 4))

    async def _kill_a_payer(self):
        """Aim at the worst moment: the money has moved, and the worker has not heard."""
        seen, by_pid = len(self._fleet.payments()), {worker.pid: worker for worker in self._workers}
        with suppress(TimeoutError):
            payers = await eventually(
                lambda: [by_pid[p["pid"]] for p in self._fleet.payments()[seen:] if p["pid"] in by_pid], 10
            )
            await self._kill(payers[-1])

    async def _kill(self, worker=None):
        worker = worker or self._rng.choice(self._workers)
        worker.kill()
        self.killed_at[worker.pid] = time.time()
        self._workers.remove(worker)
        self.done["SIGKILL"] += 1

    async def _freeze(self):
        worker, began = self._rng.choice(self._workers), time.time()
        worker.send_signal(signal.SIGSTOP)
        await asyncio.sleep(self._rng.uniform(1, LONGEST_FREEZE))
        worker.send_signal(signal.SIGCONT)
        self.disturbances.append((began, time.time()))
        self.done["SIGSTOP"] += 1

    async def _deploy(self):
        self._workers.pop(self._rng.randrange(len(self._workers))).terminate()
        self.done["SIGTERM"] += 1

    async def _kill_the_server(self):
        self.outages_due -= 1
        address, began = self._server.address, time.time()
        self._server.process.kill()
        self._server.process.wait()
        await asyncio.sleep(3)
        await asyncio.to_thread(self._server.start)
        assert self._server.address == address, "another process took the server's port"
        self.disturbances.append((began, time.time() + 15))  # its tasks in flight must time out too
        self.done["server SIGKILL"] += 1
