"""What a flood of batch runs, or of another tenant's live runs, costs a live reply and a payment."""

import asyncio
import os
import random
import statistics
import time

import psutil

from tests.support.waiting import request_of
from toolbridge import Run
from toolbridge.records.runs import RunPriority

from .figures import spread, table
from .load import Shop, open_shop
from .rig import Rig

_RUNS = int(os.environ.get("BENCH_FLOOD", 2000))
_WARM_UP_SECONDS = 10
_SECONDS_ALONE = 20


async def floods(rig: Rig, rounds: int) -> None:
    async with open_shop(rig) as shop:
        async with shop.worker():
            await _probe(shop, await _parked(shop, 1))
            idle = await _probe(shop, await _parked(shop, rounds))
        rows: list[list[object]] = [["None", *(spread(times, 2) for times in idle), ""]]
        uses = []
        cases: list[tuple[str, str, RunPriority]] = [
            ("Batch runs of the same tenant", "north", "batch"),
            ("Live runs of another tenant", "south", "live"),
        ]
        for name, tenant, priority in cases:
            async with shop.worker() as worker:
                parked = await _parked(shop, rounds)
                flood = await _flood(shop, tenant, priority)
                uses.append(await _use_of(worker))
                busy = await _probe(shop, parked)
                left = 2 * _RUNS - (shop.turns_asked() - flood[1])
            row: list[object] = [f"{_RUNS:,}: {name}"]
            for now, before in zip(busy, idle, strict=True):
                row.append(
                    f"{spread(now, 2)}: {statistics.median(now) / statistics.median(before):.2f} times"
                )
            rows.append([*row, left])
            if priority == "batch":
                await _terminate(flood[0])
    timed = (
        "A live reply of 2.5 s",
        "An approval to its payment's start",
        "To the answer after that 1 s payment",
    )
    table(["Flood", *timed, "Its turns still to begin"], rows)
    print(f"On batch work alone the worker uses {uses[0]:.0%} of a core, and on live work {uses[1]:.0%}.\n")


async def _parked(shop: Shop, count: int) -> list[tuple[Run, str]]:
    runs = [await shop.client.tenant("north").start("gated", "seconds=0 and pay") for _ in range(count)]
    return [(run, (await request_of(run)).id) for run in runs]


async def _flood(shop: Shop, tenant: str, priority: RunPriority) -> tuple[list[Run], int]:
    """With how many turns had been asked for before it."""
    client, rng, asked = shop.client.tenant(tenant), random.Random(1), shop.turns_asked()
    prompts = [f"seconds={rng.uniform(5, 10):.1f} and pay" for _ in range(_RUNS)]
    runs: list[Run] = []
    for first in range(0, _RUNS, 100):
        starts = (client.start("payer", prompt, priority=priority) for prompt in prompts[first : first + 100])
        runs += await asyncio.gather(*starts)
    await asyncio.sleep(_WARM_UP_SECONDS)
    return runs, asked


async def _terminate(runs: list[Run]) -> None:
    for first in range(0, len(runs), 50):  # one that has ended raises
        await asyncio.gather(
            *(run.handle.terminate() for run in runs[first : first + 50]), return_exceptions=True
        )


async def _use_of(worker: psutil.Process) -> float:
    """A worker is one thread of Python, so one core is all that it can use."""
    before = sum(worker.cpu_times()[:2])
    await asyncio.sleep(_SECONDS_ALONE)
    return float(sum(worker.cpu_times()[:2]) - before) / _SECONDS_ALONE


async def _probe(shop: Shop, parked: list[tuple[Run, str]]) -> list[list[float]]:
    replies, payments, answers = [], [], []
    for run, request_id in parked:
        began = time.time()
        await (await shop.client.tenant("north").start("payer", "seconds=2.5")).handle.result()
        replies.append(time.time() - began)
        began = time.time()
        await run.approve(request_id, by="reviewer-1")
        await run.handle.result()
        answers.append(time.time() - began)
        payments.append(shop.payments()[run.id][0] - began)
    return [replies, payments, answers]
