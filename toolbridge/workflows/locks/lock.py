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


class Lock(ABC, Generic[Held]):
    def __init__(self, held: Held) -> None:
        self.held = held
        self.changes = 0
        self.wants_new_history = False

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

    async def hold(self) -> None:
        """The update that started the workflow has been made by now."""
        while not (self.is_empty and workflow.all_handlers_finished()):
            renews = self.wants_new_history or workflow.info().is_continue_as_new_suggested()
            if renews and workflow.all_handlers_finished():
                workflow.continue_as_new(self.held, memo=self.memo)
            if (expiry := self.next_expiry()) and workflow.now() >= expiry:
                await self.expire()
            else:
                await self._next_change(expiry)

    async def _next_change(self, until: datetime | None) -> None:
        seen, timeout = self.changes, until - workflow.now() if until else None
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self.changes != seen, timeout=timeout)

    @contextmanager
    def changing(self) -> Iterator[Held]:
        before = self.held.model_copy(deep=True)
        yield self.held
        if self.held != before:
            self.publish()

    def publish(self) -> None:
        self.changes += 1
        workflow.upsert_memo(self.memo)
