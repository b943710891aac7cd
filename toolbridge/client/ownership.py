"""Keeping a handle that names a context away from a chat that has another."""

from toolbridge.errors import ToolbridgeError
from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.runs import OTHER_CHAT, About, Start

from .reading.watch import Snapshot
from .search import listing


class Ownership:
    def __init__(self, expected: Start | None = None) -> None:
        self._unconfirmed = expected

    @property
    def is_settled(self) -> bool:
        """A run's agent and context never change, so they are compared once."""
        return self._unconfirmed is None

    async def require(self, seen: Snapshot) -> None:
        """It needs no worker, and leaves no trace in the run."""
        if (expected := self._unconfirmed) is None:
            return
        about = await listing.memo(seen.temporal, seen.description.raw_info.memo, names.ABOUT_MEMO, About)
        # The fingerprint covers `max_cost` too, which a later handle need not repeat.
        same_start = about and about.fingerprint == About.of(expected).fingerprint
        if not same_start and digest(*await seen.execution.owner()) != digest(
            expected.agent, expected.context
        ):
            raise ToolbridgeError(OTHER_CHAT)
        self._unconfirmed = None
