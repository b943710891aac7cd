"""Waiting for whichever of several things ends first."""

import asyncio
from collections.abc import Awaitable


async def first_of(*rivals: Awaitable[object]) -> None:
    """Cancel the others and wait for them. If the first failed, its error is raised as it is."""
    tasks = [asyncio.ensure_future(rival) for rival in rivals]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
