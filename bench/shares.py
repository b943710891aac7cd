"""What a flood of batch runs, or of another tenant's live runs, costs a live reply and a payment."""

import asyncio
import os
import random
import statistics
import time
from contextlib import suppress

from temporalio.service import RPCError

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
        rows: list[list[object]] = [["None", spread(idle[0], 2), "", spread(idle[1], 2), "", ""]]
        rates = []
        cases: list[tuple[str, str, RunPriority]] = [
            ("Batch runs of the same tenant", "north", "batch"),
            ("Live runs of another tenant", "south", "live"),
        ]
        for name, tenant, priority in cases:
            async with shop.worker():
                parked = await _parked(shop, rounds)
                flood = await _flood(shop, tenant, priority)
                rates.append(await _turns_a_second(shop))
                busy = await _probe(shop, parked)
                left = 2 * _RUNS - (shop.turns_asked() - flood[1])
            row: list[object] = [f"{_RUNS:,}: {name}"]
            for now, before in zip(busy, idle, strict=True):
                row += [spread(now, 2), f"{statistics.median(now) / statistics.median(before):.2f}"]
            rows.append([*row, left])
            for run in flood[0]:
                with suppress(RPCError):  # it has ended
                    await run.handle.terminate()
    reply, payment = "A live reply of 2.5 s, s", "An approval to its payment, s"
    table(["Flood", reply, "× idle", payment, "× idle", "Its turns still to begin"], rows)  # noqa: RUF001
    share = f"{rates[0] / rates[1]:.0%} of the {rates[1]:.1f} that live runs get" if rates[1] else "unknown"
    print(f"Batch work alone gets {rates[0]:.1f} turns a second: {share}.\n")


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


async def _turns_a_second(shop: Shop) -> float:
    before = shop.turns_asked()
    await asyncio.sleep(_SECONDS_ALONE)
    return (shop.turns_asked() - before) / _SECONDS_ALONE


async def _probe(shop: Shop, parked: list[tuple[Run, str]]) -> tuple[list[float], list[float]]:
    replies, payments = [], []
    for run, request_id in parked:
        began = time.time()
        await (await shop.client.tenant("north").start("payer", "seconds=2.5")).handle.result()
        replies.append(time.time() - began)
        began = time.time()
        await run.approve(request_id, by="reviewer-1")
        while run.id not in shop.payments():  # noqa: ASYNC110  (it is another process's file)
            await asyncio.sleep(0.05)
        payments.append(shop.payments()[run.id][0] - began)
    return replies, payments
