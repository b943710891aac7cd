"""Writing audit records, and finding them again. A record's name holds its time and its tool."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from datetime import UTC, date

from pydantic import BaseModel

from toolbridge.errors import UnreadableRecords, UnreadableRun
from toolbridge.records.audit import AuditRecord
from toolbridge.records.base import Unreadable, read
from toolbridge.records.people import person
from toolbridge.store.objects import Store
from toolbridge.temporal.search import Sought, has_values

_ROOT = "audit"
_READ_AT_ONCE = 64
_FAULTS_NAMED = 3


class AuditFilter(BaseModel):
    """All that is set must hold."""

    tool: str | None = None
    person: str | None = None
    """One of the record's `people`."""
    context: Sought | None = None
    since: date | None = None
    until: date | None = None
    """With `since`, the UTC days on which the call may have ended."""

    def fits(self, record: AuditRecord) -> bool:
        if self.person is not None and person(self.person) not in map(person, record.people):
            return False
        return self.tool in (None, record.call.tool) and has_values(record.run.context, self.context or {})


def name_of(record: AuditRecord) -> str:
    """Names sort by time."""
    ended_at = record.ended_at.astimezone(UTC)
    revision = f".{record.revision:03}" if record.revision else ""
    return f"{_ROOT}/{ended_at:%Y/%m/%d/%H%M%S%f}-{record.id}{revision}{_name_ending(record.call.tool)}"


def _latest_revisions(names: list[str]) -> list[str]:
    """A revision sorts after the record that it replaces, which a locked bucket would not let go."""
    return list({re.sub(r"\.\d{3}(?=[^/]*\.json$)", "", name): name for name in names}.values())


def _name_ending(tool: str) -> str:
    return f"-{re.sub(r'[^A-Za-z0-9_]', '_', tool)}.json"


class Archive:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._faults: list[str] = []

    async def add(self, record: AuditRecord) -> None:
        await self._store.create(name_of(record), record.to_json())

    async def read(
        self, wanted: AuditFilter, *, before: str | None = None
    ) -> AsyncGenerator[AuditRecord, None]:
        """Oldest first or, with `before`, back from that name. Unreadable ones raise at the end."""
        self._faults.clear()
        ending = ".json" if wanted.tool is None else _name_ending(wanted.tool)
        async for day in self._days(_ROOT, wanted, before):
            stored = [name for name in await self._store.names(day) if name.endswith(ending)]
            names = _in_order(_latest_revisions(stored), before)
            for start in range(0, len(names), _READ_AT_ONCE):
                batch = names[start : start + _READ_AT_ONCE]
                for record in await asyncio.gather(*map(self._get, batch)):
                    if record and wanted.fits(record):
                        yield record
        self.require_whole()

    def require_whole(self) -> None:
        """For a reader that stops before the end."""
        if self._faults:
            count, named = len(self._faults), " ".join(self._faults[:_FAULTS_NAMED])
            raise UnreadableRecords(f"Records that cannot be read are left out: {count:,}. {named}")

    async def _days(self, folder: str, wanted: AuditFilter, before: str | None) -> AsyncIterator[str]:
        """Down through years and months, leaving alone those outside the dates."""
        first, last = (
            f"{_ROOT}/{day.isoformat().replace('-', '/')}"
            for day in (wanted.since or date.min, wanted.until or date.max)
        )
        for inner in _in_order(await self._store.folders(folder), before):
            if not first[: len(inner)] <= inner <= last[: len(inner)]:
                continue
            if len(inner) >= len(first):
                yield inner
            else:
                async for day in self._days(inner, wanted, before):
                    yield day

    async def _get(self, name: str) -> AuditRecord | None:
        try:
            stored = await self._store.get(name)
            return None if stored is None else read(AuditRecord, stored)
        except (Unreadable, UnreadableRun) as fault:
            self._faults.append(f"{name}: {str(fault).rstrip('.')}.")
            return None


def _in_order(names: list[str], before: str | None) -> list[str]:
    return names if before is None else [name for name in reversed(names) if name < before]
