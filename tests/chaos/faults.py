"""What goes wrong."""

import asyncio
import json
import random
import signal
import time
from collections import Counter
from contextlib import suppress

from temporalio.api.workflowservice.v1 import PauseActivityRequest, UnpauseActivityRequest
from temporalio.service import RPCError

from tests.chaos.people import STOP, despite_outages
from tests.support.vendor import Call, Failure, Reply
from tests.support.waiting import eventually

WORKERS = 3
LONGEST_FREEZE = 8  # seconds: past a heartbeat timeout, and within the tools' `timeout + settle`


class FlakyModel:
    """Asks for the refund, for some orders twice, in turns of 1 to 3 s. One request in seven fails."""

    def __init__(self, seed):
        self._seed, self._asked, self.done = seed, Counter(), Counter()

    def __call__(self, request):
        if any(said.text.endswith(STOP) for said in request.messages):
            return Reply("Stopped.")
        plan = json.loads(request.messages[0].text)
        if "block" in plan:
            return (
                Reply("Done.")
                if request.results
                else Reply(calls=[Call("block", {"seconds": plan["block"]})])
            )
        self._asked[plan["order"]] += 1
        rng = random.Random(f"{self._seed} {plan['order']} {self._asked[plan['order']]}")
        fault = rng.choice(["model 429", "model 500", "cut stream"]) if rng.random() < 1 / 7 else None
        self.done.update(filter(None, [fault]))
        if fault in ("model 429", "model 500"):
            return Failure(int(fault[-3:]), retry_after=1)
        cut = rng.choice(["cut", "reset"]) if fault else None
        if request.results:
            return Reply(_slowly(rng), fault=cut)
        if "refunds" in request.tools:
            return Reply(_slowly(rng), calls=[Call("refunds", {"task": request.messages[0].text})], fault=cut)
        arguments = {"order": plan["order"], "cents": plan["cents"]}
        return Reply(_slowly(rng), calls=[Call(plan["tool"], arguments)] * plan["times"], fault=cut)


def _slowly(rng):
    for _ in range(rng.randint(10, 30)):
        time.sleep(0.1)
        yield "word "


class Saboteur:
    def __init__(self, rng, fleet, server, client, relay):
        self._client, self._relay, self._relayed = client, relay, None
        self._rng, self._fleet, self._server = rng, fleet, server
        self._workers, self._busy = [], asyncio.Lock()
        self.outages_due = 0
        self.done = Counter()
        self.killed_at = {}
        self.disturbances = []  # (from, to) for each fault but a kill

    async def hire(self):
        """One of the workers reaches Temporal through the relay."""
        if self._relayed not in self._workers:
            self._relayed = await self._fleet.worker(env={"TEMPORAL_ADDRESS": self._relay.address})
            self._workers.append(self._relayed)
        self._workers += await asyncio.gather(
            *(self._fleet.worker() for _ in range(WORKERS - len(self._workers)))
        )

    async def rest(self):
        """Finish the fault under way, and begin no other."""
        await self._busy.acquire()

    async def run(self):
        menu = [self._kill_a_payer] * 5 + [self._kill] * 2 + [self._freeze, self._deploy]
        menu += [self._partition, self._block, self._pause, self._pause, self._stop_switch]
        first = iter([self._kill_a_payer, self._pause, self._partition, self._block])  # even in a short trial
        while True:
            fault = next(first, None) or self._rng.choice(menu)
            async with self._busy:
                await (self._kill_the_server() if self.outages_due else fault())
                await self.hire()
            await asyncio.sleep(self._rng.uniform(0.5, 4))

    async def _next_payment(self):
        """The worst moment: the money has moved, and the worker has not heard."""
        seen, pids = len(self._fleet.payments()), {worker.pid for worker in self._workers}
        with suppress(TimeoutError):
            return (
                await eventually(lambda: [p for p in self._fleet.payments()[seen:] if p["pid"] in pids], 15)
            )[-1]

    async def _kill_a_payer(self):
        if payment := await self._next_payment():
            await self._kill(next(worker for worker in self._workers if worker.pid == payment["pid"]))

    async def _pause(self):
        if not (payment := await self._next_payment()):
            return
        service, began = self._client.temporal.workflow_service, time.time()
        with suppress(RPCError, IndexError):  # it has ended already
            described = await self._client.run(payment["run"]).handle.describe()
            target = {
                "namespace": "default",
                "execution": {"workflow_id": payment["run"], "run_id": described.run_id},
                "id": described.raw_description.pending_activities[0].activity_id,
                "identity": "saboteur",
            }
            await service.pause_activity(PauseActivityRequest(**target))
            self.done["activity pause"] += 1
            await asyncio.sleep(self._rng.uniform(1, 3))
            self.disturbances.append((began, time.time()))
            await service.unpause_activity(
                UnpauseActivityRequest(**target, reset_attempts=self._rng.random() < 0.5)
            )

    async def _stop_switch(self):
        began = time.time()
        await despite_outages(lambda: self._client.pause(by="saboteur", reason="A drill."))
        await asyncio.sleep(self._rng.uniform(1, 3))
        await self._client.resume(by="saboteur")
        self.disturbances.append((began, time.time() + 10))
        self.done["stop switch"] += 1

    async def _partition(self):
        began = time.time()
        self._relay.cut()
        await asyncio.sleep(self._rng.uniform(6, 12))
        self._relay.mend()
        self.disturbances.append((began, time.time()))
        self.done["partition"] += 1

    async def _block(self):
        began, plan = time.time(), json.dumps({"block": self._rng.uniform(4, LONGEST_FREEZE)})
        run = await despite_outages(lambda: self._client.start("refunds", plan))
        await despite_outages(run.result)
        self.disturbances.append((began, time.time()))
        self.done["blocked loop"] += 1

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
