import argparse
import asyncio
import os

from . import (
    archive,
    endurance,
    everything,
    growth,
    injection,
    load,
    quotas,
    race,
    refund,
    search,
    shares,
    waiting,
)
from .rig import rig

PARTS = {
    "speed": race.speed,
    "history": race.history,
    "workers": race.workers,
    "overload": load.overload,
    "everything": everything.flood,
    "shares": shares.floods,
    "plugin": load.hosted,
    "faults": load.faults,
    "kills": load.kills,
    "chunks": load.chunks,
    "heartbeats": load.heartbeats,
    "long": endurance.long_run,
    "parked": waiting.parked,
    "search": search.among_many,
    "archive": archive.month,
    "actions": endurance.actions,
    "refund": refund.approved_refund,
    "limits": quotas.exactness,
    "locks": quotas.locks,
    "chat": growth.long_chat,
    "breadth": growth.breadth,
    "keys": growth.held_keys,
    "inbox": growth.open_requests,
    "injection": injection.attacks,
    "help": endurance.start_up,
}


async def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "TOOLBRIDGE_", "OTEL_"))]:
        del os.environ[name]
    for part in options.only:
        print(f"\n## {part}\n", flush=True)
        with rig() as fresh:  # a server that holds an earlier part's runs is slower
            await PARTS[part](fresh, options.rounds)


asyncio.run(main())
