"""Limits and budgets under many runs at once, and what one hot limit and many idle ones cost."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

import psutil
from temporalio.service import RPCError
from temporalio.testing import ActivityEnvironment

from tests.support.vendor import Call, Reply, Vendor
from toolbridge import Agent, Budget, Client, Limit, connect, tool
from toolbridge.activities.runtime.quotas import change_quota, lock_id
from toolbridge.records.quotas import Caps, Hold, Quota, QuotaChange
from toolbridge.records.usage import Usage
from toolbridge.testing import ScriptedModel, call
from toolbridge.worker import serve

from .figures import table
from .rig import Rig

RUNS, CAP, BUDGET_RUNS, RESERVATIONS, CUSTOMERS = 1000, 300, 200, 100_000, 10_000
_DAY, _AT_ONCE, _IDLE_SECONDS = timedelta(days=1), 200, 10


async def exactness(rig: Rig, rounds: int) -> None:
    client, paid = await connect(), []

    @tool(limits=[Limit("all", count=CAP, window=_DAY)])
    async def pay() -> None:
        """Pay."""
        paid.append(1)

    @tool(effect="read")
    async def look() -> None:
        """Look."""

    budget, usage = Budget("all", usd=3, window=_DAY), Usage(input_tokens=100, output_tokens=1000)
    with Vendor(lambda request: Reply(calls=[Call("look", {})], usage=usage)) as vendor:
        model = vendor.model("openai", max_output_tokens=2000)
        agents = [
            Agent("payer", ScriptedModel([call("pay"), "Done."]), tools=[pay]),
            Agent("spender", model, tools=[look], budgets=[budget], max_steps=99),
        ]
        async with serve(client, agents):
            rows = [["A limit", RUNS, CAP, *(await _flood(client, "payer", RUNS))]]
            rows[0][3] = len(paid)
            rows.append(["A budget, USD", BUDGET_RUNS, 3, *(await _flood(client, "spender", BUDGET_RUNS))])
    table(["", "Runs at once", "Cap", "Used", "Seconds"], rows)


async def _flood(client: Client, agent: str, count: int) -> list[object]:
    """What the runs cost, and the seconds that they took."""
    began = time.perf_counter()
    runs = await asyncio.gather(*(client.start(agent, "Go.") for _ in range(count)))
    cost = sum([(await run.handle.result()).cost for run in runs], Decimal(0))
    return [f"{cost:.3f}", f"{time.perf_counter() - began:.0f}"]


async def locks(rig: Rig, rounds: int) -> None:
    """Reserves and commits as a worker's activity does, with no run around it."""
    client, caps = await connect(), Caps(window=_DAY, count=10**6)

    async def use(quotas: list[Quota]) -> float:
        waiting, began = enumerate(quotas), time.perf_counter()

        async def one_after_another() -> None:
            for number, quota in waiting:
                hold = Hold(quota=quota, caps=caps, id=str(number), amount=Decimal(1))
                for action in ("reserve", "commit"):
                    await _with_retries(client, QuotaChange(action=action, hold=hold))

        activity = ActivityEnvironment(client.temporal)
        await asyncio.gather(*(activity.run(one_after_another) for _ in range(_AT_ONCE)))
        return len(quotas) / (time.perf_counter() - began)

    async with serve(client, [Agent("idle", ScriptedModel(["Done."]))]):
        before, hot = await _idle_cpu(), Quota(kind="limit", name="hot")
        rate = await use([hot] * RESERVATIONS)
        lock = (await client.temporal.get_workflow_handle(lock_id(client.settings, hot)).describe()).raw_info
        size = f"{lock.history_length:,} events and {lock.history_size_bytes / 1e6:.1f} MB"
        print(
            f"One limit took {rate:.0f} reservations a second. After {RESERVATIONS:,} its history has {size}."
        )
        await use([Quota(kind="limit", name="each", per=str(number)) for number in range(CUSTOMERS)])
        after = await _idle_cpu()
    print(f"An idle worker uses {before:.1%} of a core, and {after:.1%} with {CUSTOMERS:,} limits in use.\n")


async def _with_retries(client: Client, change: QuotaChange) -> None:
    """As Temporal retries the activity."""
    for _ in range(5):
        with suppress(RPCError, TimeoutError):
            await change_quota(client.settings, change)
            return
    raise RuntimeError("The lock did not answer.")


async def _idle_cpu() -> float:
    await asyncio.sleep(2)
    before = sum(psutil.Process().cpu_times()[:2])
    await asyncio.sleep(_IDLE_SECONDS)
    return float(sum(psutil.Process().cpu_times()[:2]) - before) / _IDLE_SECONDS
