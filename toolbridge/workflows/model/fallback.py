"""Which model to ask next after a failure, and when."""

from collections import Counter
from datetime import datetime, timedelta

_TRIES_BEFORE_MOVING_ON = 3
_LONGEST_BACKOFF = timedelta(seconds=60)
_LONGEST_RETRY_AFTER = timedelta(minutes=15)


class Fallback:
    """The failures of one turn."""

    def __init__(self, order: list[int], patience: timedelta) -> None:
        self._order = order
        self._patience = patience
        self._failures: Counter[int] = Counter()
        self._rested_at: dict[int, datetime] = {}
        self._waited = timedelta(0)

    @property
    def model(self) -> int:
        return self._order[0]

    def after_failure(self, now: datetime, *, final: bool, retry_after: timedelta | None) -> datetime | None:
        """When to ask `model`, or `None` to give up."""
        failed = self.model
        self._failures[failed] += 1
        backoff = min(timedelta(seconds=2 ** min(self._failures[failed] - 1, 6)), _LONGEST_BACKOFF)
        rest = max(backoff, min(retry_after or backoff, _LONGEST_RETRY_AFTER))
        self._rested_at[failed] = now + rest
        if final:
            self._order.remove(failed)
        elif self._failures[failed] % _TRIES_BEFORE_MOVING_ON == 0 or rest >= _LONGEST_BACKOFF:
            self._order.append(self._order.pop(0))
        # Patience counts our own waits, not the clock: time with no worker up is not the model's outage.
        untried = any(model not in self._failures for model in self._order)
        if not self._order or (self._waited >= self._patience and not untried):
            return None
        at = max(self._rested_at.get(self.model, now), now)
        self._waited += at - now
        return at
