"""The clients that a worker keeps for its models. Models that differ in any way share none."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Hashable, Iterable
from contextlib import asynccontextmanager

from toolbridge.providers.base import Provider
from toolbridge.providers.model import Model

_MOST_IDLE = 256


class ModelClients:
    def __init__(self, declared: Iterable[Model]) -> None:
        # Opened now, as importing an SDK would hold up the heartbeats of a turn in progress.
        self._declared = {id(model): model.open() for model in declared}
        self._chosen: dict[Hashable, Provider] = {}
        """For models that hooks gave, the least recently used first."""
        self._users: Counter[Hashable] = Counter()
        self._opening = asyncio.Lock()

    @asynccontextmanager
    async def using(self, model: Model) -> AsyncIterator[Provider]:
        if provider := self._declared.get(id(model)):
            yield provider
            return
        identity = model.identity()
        self._users[identity] += 1
        try:
            if identity not in self._chosen:
                await self._open(identity, model)
            provider = self._chosen[identity] = self._chosen.pop(identity)
            yield provider
        finally:
            self._users -= Counter([identity])
            await self._close_spare()

    async def _open(self, identity: Hashable, model: Model) -> None:
        async with self._opening:
            if identity not in self._chosen:
                self._chosen[identity] = await asyncio.to_thread(model.open)

    async def _close_spare(self) -> None:
        idle = [identity for identity in self._chosen if identity not in self._users]
        for provider in [self._chosen.pop(identity) for identity in idle[:-_MOST_IDLE]]:
            await provider.close()

    async def close(self) -> None:
        for provider in (*self._declared.values(), *self._chosen.values()):
            await provider.close()
