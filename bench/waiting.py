"""Very many runs that wait, on one worker with its defaults."""

import asyncio
import subprocess
import sys
import time
from collections import Counter

import psutil

from toolbridge import Client, connect
from toolbridge.records import names

from .figures import spread, table
from .rig import Rig

_RUNS, _APPROVED = 2000, 1700


async def parked(rig: Rig, rounds: int) -> None:
    client, rows = await connect(), []
    for kind in ("approval", "callback"):
        worker = _worker(rig)
        await _park(client, kind)
        megabytes, seconds = psutil.Process(worker.pid).memory_info().rss / 1e6, []
        for _ in range(rounds):
            began = time.perf_counter()
            assert len(await client.pending(limit=25)) == 25
            seconds.append(time.perf_counter() - began)
        rows.append([kind, f"{megabytes:.0f}", spread(seconds, 2)])
        worker.terminate()
        await asyncio.to_thread(worker.wait)
    table([f"{_RUNS:,} more runs wait for", "Worker memory, MB", "Seconds for the inbox's first page"], rows)

    _worker(rig)
    await (await client.start("approval", "turns=0")).result()
    requests, began = await client.pending(limit=_APPROVED), time.perf_counter()
    verdicts = await asyncio.gather(
        *(client.run(r.workflow_id).approve(r.id, by="reviewer-1") for r in requests)
    )
    told = ", ".join(f"{count:,} {status}" for status, count in Counter(v.status for v in verdicts).items())
    print(
        f"Approving {_APPROVED:,} at once after a restart: {told}, in {time.perf_counter() - began:.0f} s.\n"
    )


def _worker(rig: Rig) -> "subprocess.Popen[str]":
    return rig.spawn(
        sys.executable, "toolbridge", "worker", "bench.waiting_app", env={"TOOLBRIDGE_LOG_LEVEL": "error"}
    )


async def _park(client: Client, kind: str) -> None:
    for started in range(50, _RUNS + 1, 50):
        await asyncio.gather(*(client.start(kind, "turns=1") for _ in range(50)))
        waiting = f"{names.WAITING_ATTRIBUTE} = '{kind}'"
        while (await client.temporal.count_workflows(waiting)).count < started:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
