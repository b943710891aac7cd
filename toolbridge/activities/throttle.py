"""Holding back a worker's turns while a vendor has told it to wait."""

import asyncio
import math
import random
import time
from collections.abc import Hashable
from datetime import timedelta

from toolbridge.providers.base import ModelError

_UNSTATED_WAIT = timedelta(seconds=1)
_LONGEST_WAIT = timedelta(minutes=15)
# A turn waits here at most this long. A longer wait is the run's, which may have another model to ask.
_PATIENCE_SECONDS = 10
_JITTER = 0.5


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
