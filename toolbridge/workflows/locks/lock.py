"""The life of a workflow that holds something across runs. Its ID is the lock: only one can run.

Calls reserve, and then commit or release, each under its own identity, by update. A lock says what those do
to its state. This class shows that state in the memo, where it can be read with no worker, and ends the
workflow once nothing is held.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Generic, TypeVar

from temporalio import workflow

from toolbridge.records.base import Record

Held = TypeVar("Held", bound=Record)
# Every call waits while a worker replays the lock, and a busy one takes 10 seconds for 1,000 events.
_MOST_EVENTS = 200


class Lock(ABC, Generic[Held]):
    def __init__(self, held: Held, *, is_current: bool = True) -> None:
        self.held = held
        self.changes = 0
        self.wants_new_history = False
        self._is_current = is_current
        self._sleeps_until: datetime | None = None
        self._is_woken = False

    @property
    @abstractmethod
    def memo(self) -> dict[str, Record]: ...

    @property
    @abstractmethod
    def is_empty(self) -> bool: ...

    @abstractmethod
    def next_expiry(self) -> datetime | None: ...

    @abstractmethod
    async def expire(self) -> None:
        """Let go of what is due, unless its owner is still open."""

    @property
    def _renews(self) -> bool:
        info = workflow.info()
        is_long = self._is_current and info.get_current_history_length() > _MOST_EVENTS
        return self.wants_new_history or is_long or info.is_continue_as_new_suggested()

    async def hold(self) -> None:
        """The change that started the workflow has been made by now."""
        while not (self.is_empty and workflow.all_handlers_finished()):
            if self._renews and workflow.all_handlers_finished():
                workflow.continue_as_new(self.held, memo=self.memo)
            if (expiry := self.next_expiry()) and workflow.now() >= expiry:
                await self.expire()
            else:
                await self._sleep(expiry)

    async def _sleep(self, until: datetime | None) -> None:
        self._sleeps_until, self._is_woken = until, False
        timeout = until - workflow.now() if until else None
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self._is_woken, timeout=timeout)

    def _may_sleep_on(self) -> bool:
        """A new timer is a billed action, and one that fires early only makes the lock look again."""
        expiry, until = self.next_expiry(), self._sleeps_until
        is_in_time = expiry is not None and until is not None and until <= expiry
        return self._is_current and is_in_time and not (self.is_empty or self._renews)

    @contextmanager
    def changing(self) -> Iterator[Held]:
        before = self.held.model_copy(deep=True)
        yield self.held
        if self.held != before:
            self.publish()

    def publish(self) -> None:
        self.changes += 1
        self._is_woken = self._is_woken or not self._may_sleep_on()
        workflow.upsert_memo(self.memo)
