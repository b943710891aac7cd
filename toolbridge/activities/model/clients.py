"""A worker's clients for its models, and holding turns back while a vendor has told it to wait."""

import asyncio
import math
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Hashable, Iterable
from contextlib import asynccontextmanager
from datetime import timedelta

from toolbridge.providers.base import ModelError, Provider
from toolbridge.providers.model import Model

_MOST_IDLE = 256
_UNSTATED_WAIT = timedelta(seconds=1)
_LONGEST_WAIT = timedelta(minutes=15)
# A turn waits here at most this long. A longer wait is the run's, which may have another model to ask.
_PATIENCE_SECONDS = 10
_JITTER = 0.5


class ModelClients:
    """Models that differ in any way share no client."""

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


class Throttle:
    def __init__(self) -> None:
        self._held_until: dict[Hashable, float] = {}

    def hold(self, account: Hashable, wait: timedelta | None) -> None:
        seconds = min(_UNSTATED_WAIT if wait is None else wait, _LONGEST_WAIT).total_seconds()
        self._held_until[account] = max(time.monotonic() + seconds, self._held_until.get(account, 0))

    async def admit(self, account: Hashable) -> None:
        """Return once a request may be sent. Raises `ModelError` if that is not soon."""
        latest = time.monotonic() + _PATIENCE_SECONDS
        while (left := (until := self._held_until.get(account, 0)) - time.monotonic()) > 0:
            if until > latest:
                problem = f"not sent, as the vendor told this worker to wait {math.ceil(left)} s more"
                raise ModelError(problem, "transient", retry_after=timedelta(seconds=left))
            await asyncio.sleep(left * random.uniform(1, 1 + _JITTER))
        self._held_until.pop(account, None)
