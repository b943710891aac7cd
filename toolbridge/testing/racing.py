"""Waiting for whichever of several things ends first."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any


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


@asynccontextmanager
async def alongside(work: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
    """Do the work while the block runs. An error in either stops both, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(work())
            yield
            task.cancel()
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from None
