"""One worker with its defaults, under slow streaming models: overload, faults and what streaming costs."""

import asyncio
import os
import random
import sys
import tempfile
import time
import urllib.request
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from tests.support.network import Relay
from tests.support.waiting import eventually, request_of
from toolbridge import Client, Result, Run, connect

from .figures import spread, table
from .rig import OURS, PEERS, Rig, cpu_seconds
from .slow_model import CHUNKS_A_SECOND

_APPROVALS = 20
_SECONDS_BETWEEN_APPROVALS = 2  # so that they span the peak, which comes after the first turns end
_GIVE_UP_SECONDS = 900
_FLOOD_HEADING = [
    "Runs at once",
    "A turn, s",
    "Done",
    "Ever in doubt",
    "Turns billed twice",
    "Seconds",
    "Peak MB",
    "An approval to its payment meanwhile, s",
]


class Shop:
    """The slow model, the file of payments and a client."""

    def __init__(self, rig: Rig, client: Client, folder: str) -> None:
        self.rig, self.client, self._file = rig, client, Path(folder, "payments")
        self.url = rig.slow_model()
        self._file.touch()
        os.environ.update(BENCH_SLOW_URL=f"{self.url}/v1", BENCH_PAYMENTS=str(self._file))

    @asynccontextmanager
    async def worker(self, *command: str, **env: str) -> AsyncIterator[psutil.Process]:
        command = command or ("toolbridge", "worker", "bench.load_app")
        process = self.rig.spawn(sys.executable, *command, env={"TOOLBRIDGE_LOG_LEVEL": "error", **env})
        try:
            await (await self.client.start("payer", "Hello.")).result()
            yield psutil.Process(process.pid)
        finally:
            process.kill()

    def payments(self) -> dict[str, list[float]]:
        paid = defaultdict(list)
        for line in self._file.read_text().splitlines():
            paid[line.split()[0]].append(float(line.split()[1]))
        return paid

    def turns_asked(self) -> int:
        with urllib.request.urlopen(self.url) as reply:
            return int(reply.read())


@asynccontextmanager
async def open_shop(rig: Rig) -> AsyncIterator[Shop]:
    with tempfile.TemporaryDirectory() as folder:
        yield Shop(rig, await connect(), folder)


async def results_of(runs: list[Run], seconds: float = _GIVE_UP_SECONDS) -> list[Result]:
    """Of those that end in time. One at a time, so that waiting adds no load."""
    deadline, results = asyncio.get_running_loop().time() + seconds, []
    for run in runs:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(max(deadline, asyncio.get_running_loop().time() + 0.5)):
                results.append(await run.handle.result())
    return results


def doubts(results: list[Result]) -> int:
    return sum(r.kind == "in_doubt" for result in results for call in result.calls for r in call.requests)


async def overload(rig: Rig, rounds: int) -> None:
    async with open_shop(rig) as shop:
        rows = [
            await _flood(shop, runs, *turn) for runs, *turn in [(500, 5, 10), (1000, 5, 10), (700, 60, 60)]
        ]
    table(_FLOOD_HEADING, rows)


async def hosted(rig: Rig, rounds: int) -> None:
    """The same flood under the plugin, while the host starts an instant activity of its own every second."""
    waits: list[float] = []

    async def do_chores() -> None:
        temporal, queue = shop.client.temporal, shop.client.settings.task_queue
        while True:
            waits.append(await temporal.execute_workflow("Chore", id=uuid.uuid4().hex, task_queue=queue))
            await asyncio.sleep(1)

    async with open_shop(rig) as shop:
        chores = asyncio.create_task(do_chores())
        row = await _flood(shop, 1000, 5, 10, "bench.host_app")
        chores.cancel()
    table([*_FLOOD_HEADING, "The host's activity waits, s"], [[*row, spread(waits)]])


async def _flood(shop: Shop, count: int, shortest: float, longest: float, *command: str) -> list[object]:
    client, rng, peak = shop.client, random.Random(1), 0

    async def watch_memory() -> None:
        nonlocal peak
        while True:
            peak = max(peak, worker.memory_info().rss)
            await asyncio.sleep(0.5)

    async with shop.worker(*command) as worker:
        parked = [await client.start("gated", "seconds=0 and pay") for _ in range(_APPROVALS)]
        requests = [await request_of(run) for run in parked]
        watching, asked, began = asyncio.create_task(watch_memory()), shop.turns_asked(), time.time()
        prompts = [f"seconds={rng.uniform(shortest, longest):.1f} and pay" for _ in range(count)]
        runs = await asyncio.gather(*(client.start("payer", prompt) for prompt in prompts))
        approved_at = {}
        async with asyncio.TaskGroup() as approvals:
            for run, request in zip(parked, requests, strict=True):
                approved_at[run.id] = time.time()
                approvals.create_task(run.approve(request.id, by="reviewer-1"))
                await asyncio.sleep(_SECONDS_BETWEEN_APPROVALS)
        results = await results_of(runs)
        seconds = time.time() - began
        await results_of(parked)
        watching.cancel()
    waits = [shop.payments()[id][0] - at for id, at in approved_at.items()]
    twice = shop.turns_asked() - asked - 2 * count - _APPROVALS
    turn = f"{shortest} to {longest}" if shortest < longest else longest
    return [
        count,
        turn,
        len(results),
        doubts(results),
        twice,
        f"{seconds:.0f}",
        f"{peak / 1e6:.0f}",
        spread(waits),
    ]


async def faults(rig: Rig, rounds: int) -> None:
    """Each fault strikes ten runs that are inside a `once` tool, and nobody resolves anything."""
    async with open_shop(rig) as shop, Relay(rig.server.address).listening() as relay:

        async def partition() -> None:
            relay.cut()
            await asyncio.sleep(60)
            relay.mend()

        async with shop.worker(TEMPORAL_ADDRESS=relay.address):
            rows = [
                ["A 60 s partition", *await _struck(shop, partition)],
                ["An 8 s blocked loop", *await _struck(shop, lambda: shop.client.start("blocker", "Go."))],
            ]
        table(["Fault", "Runs", "Done with no person", "Effects repeated"], rows)


async def _struck(shop: Shop, fault: Callable[[], Awaitable[object]]) -> list[int]:
    runs = [await shop.client.start("payer", "seconds=0 and pay", context={"seconds": 4}) for _ in range(10)]
    await eventually(lambda: all(run.id in shop.payments() for run in runs))
    await fault()
    results = await results_of(runs, 60)
    return [len(runs), len(results), sum(len(shop.payments()[run.id]) - 1 for run in runs)]


async def kills(rig: Rig, rounds: int) -> None:
    """One worker has a long turn and a long idempotent call. A second starts, and the first is killed."""
    async with open_shop(rig) as shop:
        seconds = [await _killed(shop) for _ in range(rounds)]
    rows = zip(["A model turn", "An idempotent tool"], map(spread, zip(*seconds, strict=True)), strict=True)
    table(["SIGKILL in", "Seconds until another worker has begun it again"], rows)


async def _killed(shop: Shop) -> list[float]:
    async def until(resumed: Callable[[], bool]) -> float:
        await eventually(resumed)
        return time.time() - killed_at

    async with shop.worker() as doomed:
        asked = shop.turns_asked()
        writing = await shop.client.start("payer", "seconds=60")
        paying = await shop.client.start("retrier", "Go.", context={"seconds": 25})
        await eventually(lambda: shop.turns_asked() > asked and paying.id in shop.payments())
        async with shop.worker():
            await asyncio.sleep(
                random.uniform(6, 9)
            )  # for its start-up, and to vary the last heartbeat's age
            asked, killed_at = shop.turns_asked(), time.time()
            doomed.kill()
            seconds = await asyncio.gather(
                until(lambda: shop.turns_asked() > asked), until(lambda: len(shop.payments()[paying.id]) > 1)
            )
            for run in (writing, paying):
                await run.handle.terminate()
    return list(seconds)


async def chunks(rig: Rig, rounds: int) -> None:
    """The CPU of 50 turns of 8 s at once, less that of 50 turns with no words."""
    url, runs, seconds, rows = rig.slow_model(), 50, 8, []
    for name in (OURS, PEERS[0]):
        cpu: dict[int, list[float]] = {0: [], seconds: []}
        for length in cpu:
            contender = rig.contender(name, BENCH_MODEL_URL=f"{url}/{length}/v1", BENCH_STREAMS="1")
            await contender.batch(turns=0)
            for _ in range(min(rounds, 3)):
                before = cpu_seconds(contender.process)
                await contender.batch(runs=runs, at_once=runs, turns=0)
                cpu[length].append(cpu_seconds(contender.process) - before)
            contender.process.kill()
        each = [
            (long - short) * 1e6 / (runs * seconds * CHUNKS_A_SECOND)
            for short, long in zip(*cpu.values(), strict=True)
        ]
        rows.append([name, spread(each, 0)])
    table(["", "Worker CPU for a streamed chunk, µs"], rows)


async def heartbeats(rig: Rig, rounds: int) -> None:
    rows = []
    async with open_shop(rig) as shop:
        for kind, live in [("chat", "true"), ("run", "true"), ("run", "false")]:
            async with shop.worker(TOOLBRIDGE_LIVE_TEXT=live):
                used = [await _actions(shop, kind, seconds) for seconds in (0, 30)]
            rows.append([kind, live, used[1] - used[0]])
    table(["Kind", "Live text", "Actions that 30 s of streaming add to a turn"], rows)


async def _actions(shop: Shop, kind: str, seconds: int) -> int:
    before, prompt = await shop.rig.settled_actions(), f"seconds={seconds}"
    if kind == "chat":
        run: Run = shop.client.chat("payer", id=uuid.uuid4().hex)
        await run.submit(prompt)
        await run.close()
    else:
        run = await shop.client.start("payer", prompt)
    await run.handle.result()
    return await shop.rig.settled_actions() - before
