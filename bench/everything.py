"""A flood with every feature on, on two workers of which one is replaced."""

import asyncio
import json
import os
import random
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from unittest import mock

import psutil

from tests.support.encryption import ENCRYPTION_KEY
from tests.support.waiting import eventually
from toolbridge import Client, File, Run
from toolbridge.records.calls import Call
from toolbridge.signing import new_pair

from .figures import table
from .load import doubts, open_shop, results_of
from .rig import Rig

_RUNS, _TENANTS = int(os.environ.get("BENCH_FLOOD", 1000)), 10
_AGENTS = ["payer"] * 7 + ["gated", "exchanger", "delegator"]
_COMMAND = "toolbridge", "worker", "bench.everything_app"
_ORDERS = File(b"order,cents\nA-1,5400\n", "text/csv", name="orders.csv")


async def flood(rig: Rig, rounds: int) -> None:
    folder, (private, public) = Path(rig.folder()), new_pair()
    (folder / "prices.json").write_text(json.dumps({"chat:slow": {"input": 1, "output": 2}}))
    settings = {
        "TOOLBRIDGE_STORE": str(folder / "store"),
        "TOOLBRIDGE_PRICES": str(folder / "prices.json"),
        "TOOLBRIDGE_SIGNING_KEY": private,
        "TOOLBRIDGE_TRUSTED_KEYS": public,
        "TOOLBRIDGE_ENCRYPTION_KEYS": ENCRYPTION_KEY,
    }
    async with AsyncExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, settings))
        shop = await stack.enter_async_context(open_shop(rig))
        workers = [await stack.enter_async_context(shop.worker(*_COMMAND)) for _ in range(2)]
        peaks: Counter[int] = Counter()
        helpers = [asyncio.create_task(job) for job in (_watch_memory(workers, peaks), _approve(shop.client))]
        asked, began, rng = shop.turns_asked(), time.time(), random.Random(1)
        runs = await asyncio.gather(*(_start(shop.client, n, rng.uniform(5, 10)) for n in range(_RUNS)))

        await eventually(lambda: len(shop.payments()) > _RUNS / 3, 900)
        workers.append(await stack.enter_async_context(shop.worker(*_COMMAND)))
        workers[0].terminate()
        asked += 1  # a new worker is greeted

        results = await results_of(runs)
        seconds, paid = time.time() - began, shop.payments()
        await eventually(lambda: _all_archived(shop.client), 300)
        for helper in helpers:
            helper.cancel()
        delegated = sum(_AGENTS[number % len(_AGENTS)] == "delegator" for number in range(_RUNS))
        row = {
            "Runs at once": f"{_RUNS:,}",
            "Done": sum(result.stopped == "done" and not result.errors for result in results),
            "Paid once": sum(len(times) == 1 for times in paid.values()),
            "Archived": len(
                [r async for r in shop.client.audit() if r.run.workflow_id in paid and _pays(r.call)]
            ),
            "Ever in doubt": doubts(results),
            "Turns billed twice": shop.turns_asked() - asked - 2 * (_RUNS + delegated),
            "Seconds": f"{seconds:.0f}",
            "Peak MB of each worker": ", ".join(f"{peak / 1e6:.0f}" for peak in peaks.values()),
        }
        lost = [run for run, result in zip(runs, results, strict=False) if result.spend.short]
        causes = Counter(
            [e.text for run in lost async for e in run.events(follow=False) if e.kind == "retry"]
        )
    for cause, count in causes.items():
        print(f"{count} turns were lost. {cause}\n")
    table(list(row), [list(row.values())])


async def _start(client: Client, number: int, seconds: float) -> Run:
    agent, tenant = _AGENTS[number % len(_AGENTS)], f"shop-{number // len(_AGENTS) % _TENANTS}"
    prompt = f"seconds={seconds:.1f} and {'delegate' if agent == 'delegator' else 'pay'}"
    return await client.tenant(tenant).start(agent, prompt, files=[_ORDERS] if number % 7 == 0 else None)


async def _approve(client: Client) -> None:
    approved = set()
    while True:
        new = [request for request in await client.pending(kind="approval") if request.id not in approved]
        approved |= {request.id for request in new}
        await asyncio.gather(*(client.run(r.workflow_id).approve(r.id, by="reviewer-1") for r in new))
        await asyncio.sleep(2)


async def _watch_memory(workers: list[psutil.Process], peaks: Counter[int]) -> None:
    while True:
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                peaks[worker.pid] = max(peaks[worker.pid], worker.memory_info().rss)
        await asyncio.sleep(0.5)


async def _all_archived(client: Client) -> bool:
    await asyncio.sleep(1)
    writing = "WorkflowType = 'toolbridge.archive' AND ExecutionStatus = 'Running'"
    return not (await client.temporal.count_workflows(writing)).count


def _pays(call: Call) -> bool:
    """A saga has a record of its own, beside those of its steps."""
    return call.outcome == "ok" and call.tool in ("pay", "charge") and not call.steps
