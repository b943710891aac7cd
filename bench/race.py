"""toolbridge beside its peers and the floor."""

import asyncio
from collections import defaultdict
from statistics import median

from matplotlib import pyplot

from toolbridge import connect

from .figures import spread, table
from .rig import BARE, OURS, PEERS, Rig, cpu_seconds

_RUNS = 50
_TURNS = (1, 10, 25, 50, 75, 100)
_CHART = "docs/images/history.png"


async def speed(rig: Rig, rounds: int) -> None:
    contenders = await rig.everyone()
    rates, long, worker_ms, server_ms = (defaultdict[str, list[float]](list) for _ in range(4))
    names = list(contenders)
    for name in _interleaved(names, 2 * rounds):
        contender = contenders[name]
        worker, server = cpu_seconds(contender.process), cpu_seconds(rig.server.process)
        rates[name].append(_RUNS / await contender.batch(runs=_RUNS, at_once=10, turns=3))
        worker_ms[name].append((cpu_seconds(contender.process) - worker) * 1000 / _RUNS)
        server_ms[name].append((cpu_seconds(rig.server.process) - server) * 1000 / _RUNS)
    for name in _interleaved(names, rounds):
        long[name].append(await contenders[name].batch(turns=50))
    table(
        ["", *names],
        [
            ["Runs a second: 3 tool turns, 10 at once", *(spread(rates[name]) for name in names)],
            ["Worker and client CPU a run, ms", *(spread(worker_ms[name], 0) for name in names)],
            ["Server CPU a run, ms", *(spread(server_ms[name], 0) for name in names)],
            ["Seconds for one run of 50 tool turns", *(spread(long[name], 2) for name in names)],
        ],
    )
    peer = max(PEERS, key=lambda name: median(rates[name]))
    print(f"Runs a second, to {peer}: {_ratio(rates[OURS], rates[peer])}.")
    print(f"Runs a second, to the bare workflow: {_ratio(rates[OURS], rates[BARE])}.")
    print(f"Time at 50 turns, to the bare workflow: {_ratio(long[OURS], long[BARE])}.")
    peer = min(PEERS, key=lambda name: median(long[name]))
    print(f"Speed at 50 turns, to {peer}: {_ratio(long[peer], long[OURS])}.")


def _interleaved(names: list[str], rounds: int) -> list[str]:
    """Each round starts with the next contender, so that none is always first."""
    return [names[(number + place) % len(names)] for number in range(rounds) for place in range(len(names))]


def _ratio(above: list[float], below: list[float]) -> str:
    """Round by round, since a shared machine's speed drifts."""
    return spread([a / b for a, b in zip(above, below, strict=True)], 2)


async def history(rig: Rig, rounds: int) -> None:
    client, sizes = await connect(), defaultdict[str, list[float]](list)
    for name in (OURS, *PEERS):
        contender = await rig.warmed(name)
        for turns in _TURNS:
            await contender.batch(turns=turns, name=f"{name}-{turns}")
            described = await client.temporal.get_workflow_handle(f"{name}-{turns}-0").describe()
            sizes[name].append(described.raw_info.history_size_bytes / 1e6)
    table(
        ["MB of history at turn", *map(str, _TURNS)],
        [[name, *(f"{mb:.2f}" for mb in row)] for name, row in sizes.items()],
    )

    figure, axes = pyplot.subplots(figsize=(7, 3.6), layout="constrained")
    for name, row in sizes.items():
        axes.plot(_TURNS, row, marker="o", label=f"{name}: {row[-1]:.1f} MB")
    axes.set(xlabel="Tool turns, each with a 4,000-character result", ylabel="Temporal history, MB")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(_CHART, dpi=110, metadata={"Software": None})


async def workers(rig: Rig, rounds: int) -> None:
    """More workers on the same queue, with 30 runs at once among them."""
    fleet, rows = [], []
    for size in (1, 2, 3):
        fleet.append(await rig.warmed(OURS))
        rates, busy = [], []
        for _ in range(rounds):
            server = cpu_seconds(rig.server.process)
            share = [worker.batch(runs=120 // size, at_once=30 // size, turns=3) for worker in fleet]
            seconds = max(await asyncio.gather(*share))
            rates.append(120 / seconds)
            busy.append((cpu_seconds(rig.server.process) - server) / seconds)
        rows.append([size, spread(rates), spread(busy, 2)])
    table(["Workers", "Runs a second", "Cores that the server used"], rows)
