"""One contender's process: a worker, and a client that does a batch of runs for each input line."""

import asyncio
import importlib
import json
import sys
import time

from . import Play


async def batch(play: Play, name: str, runs: int, at_once: int, turns: int) -> float:
    numbers = iter(range(runs))

    async def one_after_another() -> None:
        for number in numbers:
            if not (answer := await play(f"{name}-{number}", turns)).startswith(f"Read {turns}."):
                raise RuntimeError(f"{name}-{number} answered {answer!r}")

    began = time.perf_counter()
    async with asyncio.timeout(30 + runs * turns):  # a failing activity would be retried for ever
        await asyncio.gather(*(one_after_another() for _ in range(at_once)))
    return time.perf_counter() - began


async def main() -> None:
    async with importlib.import_module(f"{__package__}.{sys.argv[1]}").serving() as play:
        while line := await asyncio.to_thread(sys.stdin.readline):
            print("took", await batch(play, **json.loads(line)), flush=True)


asyncio.run(main())
