"""Opening each `deps` once in a process, however many agents and queues use it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
)

from toolbridge.agent import OpenDeps
from toolbridge.errors import ToolbridgeError


class _Held:
    """In a task of its own, since a context manager may have to close in the task that opened it."""

    def __init__(self, open_deps: OpenDeps) -> None:
        self.users = 0
        self.value: asyncio.Future[object] = asyncio.get_running_loop().create_future()
        self._unwanted = asyncio.Event()
        self._holding = asyncio.create_task(self._hold(open_deps))

    async def _hold(self, open_deps: OpenDeps) -> None:
        async with AsyncExitStack() as stack:
            try:
                self.value.set_result(await _enter(stack, open_deps()))
            except Exception as error:
                name = getattr(open_deps, "__name__", "deps")
                failure = ToolbridgeError(f"{name} could not be opened: {type(error).__name__}: {error}")
                failure.__cause__ = error
                self.value.set_exception(failure)
            await self._unwanted.wait()

    async def close(self) -> None:
        self._unwanted.set()
        await self._holding


async def _enter(stack: AsyncExitStack, manager: object) -> object:
    if isinstance(manager, AbstractAsyncContextManager):
        return await stack.enter_async_context(manager)
    if isinstance(manager, AbstractContextManager):
        return stack.enter_context(manager)
    raise TypeError("it must give a context manager, as a function with @asynccontextmanager does")


_held: dict[tuple[asyncio.AbstractEventLoop, OpenDeps], _Held] = {}


@asynccontextmanager
async def shared(open_deps: OpenDeps) -> AsyncIterator[object]:
    key = asyncio.get_running_loop(), open_deps
    held = _held[key] = _held.get(key) or _Held(open_deps)
    held.users += 1
    try:
        yield await asyncio.shield(held.value)
    finally:
        held.users -= 1
        if not held.users:
            await _held.pop(key).close()
