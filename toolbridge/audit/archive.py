"""Writing audit records, and finding them again. A record's name holds its time, tenant and tool."""

import math
import re
from collections.abc import AsyncGenerator, AsyncIterator
from datetime import UTC, date

from toolbridge.errors import UnreadableRecords, UnreadableRun
from toolbridge.records.audit import AuditRecord
from toolbridge.records.base import Unreadable, read
from toolbridge.records.people import person
from toolbridge.records.tenants import EVERYONE, Reach, tag_of
from toolbridge.store.objects import Store
from toolbridge.temporal.search import Filter

from . import undoable

_ROOT = "audit"
_TAG = re.compile(r"\.t([0-9a-f]{32})[.-]")
_READ_AT_ONCE = 64
_FAULTS_NAMED = 3


class AuditFilter(Filter):
    """Its days are those on which a call ended."""

    person: str | None = None
    """One of the record's `people`."""
    approved_by: str | None = None
    """One of those whose approval the call ran on."""

    def fits(self, record: AuditRecord) -> bool:
        call, run = record.call, record.run
        if self.person is not None and person(self.person) not in map(person, record.people):
            return False
        if self.approved_by is not None and person(self.approved_by) not in map(person, call.approved_by):
            return False
        if self.tool is not None and self.tool.strip().casefold() != call.tool.casefold():
            return False
        if not (self.search or self.context):
            return True
        texts = [run.workflow_id, record.parent, run.agent, call.tool, call.result, *record.people]
        texts += [request.preview for request in call.requests]
        return self.matches(texts, run.context, call.arguments, *(request.args for request in call.requests))


def name_of(record: AuditRecord) -> str:
    """Names sort by time."""
    ended_at = record.ended_at.astimezone(UTC)
    revision = f".{record.revision:03}" if record.revision else ""
    tenant = f".t{tag_of(record.tenant)}" if record.tenant else ""
    return (
        f"{_ROOT}/{ended_at:%Y/%m/%d/%H%M%S%f}-{record.id}{tenant}{revision}{_name_ending(record.call.tool)}"
    )


def _latest_revisions(names: list[str]) -> list[str]:
    """A revision sorts after the record that it replaces, which a locked bucket would not let go."""
    return list({re.sub(r"\.\d{3}(?=[^/]*\.json$)", "", name): name for name in names}.values())


def _name_ending(tool: str) -> str:
    return f"-{re.sub(r'[^A-Za-z0-9_]', '_', tool)}.json"


class Archive:
    def __init__(self, store: Store, reach: Reach = EVERYONE) -> None:
        self._store, self._reach = store, reach
        self._tags = {tenant and tag_of(tenant) for tenant in reach.tenants or ()}
        self.faults: list[str] = []
        """Each record that the latest `read` could not read: its name, and why."""
        self.stopped_at: str | None = None
        """The last name that it read, if it reached `most`."""

    async def add(self, record: AuditRecord) -> None:
        if record.undoable:
            await undoable.keep(self._store, record.undoable)
        await self._store.create(name_of(record), record.model_copy(update={"undoable": None}).to_json())

    async def read(
        self, wanted: AuditFilter, *, before: str | None = None, start: str = "", most: float = math.inf
    ) -> AsyncGenerator[AuditRecord, None]:
        """Oldest first from the name `start` or, with `before`, back from that name.

        It stops once it has read `most`, whether or not they fit. Unreadable ones raise at the end.
        """
        self.faults, self.stopped_at = [], None
        async for batch in self._batches(wanted, before, start):
            if most <= 0:
                break
            for name, stored in zip(batch, await self._store.fetch(batch), strict=True):
                record = await self._record(name, stored)
                if record and self._reach.has(record.tenant) and wanted.fits(record):
                    yield record
            most, self.stopped_at = most - len(batch), batch[-1]
        else:
            self.stopped_at = None
        self.require_whole()

    async def every_revision(self) -> AsyncIterator[tuple[str, AuditRecord]]:
        """With their names, oldest first. Unreadable ones are left in `faults`."""
        async for day in self._days(_ROOT, AuditFilter(), None):
            names = await self._names(day)
            for first in range(0, len(names), _READ_AT_ONCE):
                batch = names[first : first + _READ_AT_ONCE]
                for name, stored in zip(batch, await self._store.fetch(batch), strict=True):
                    if record := await self._record(name, stored):
                        yield name, record

    def require_whole(self) -> None:
        """For a reader that stops before the end."""
        if self.faults:
            count, named = len(self.faults), " ".join(self.faults[:_FAULTS_NAMED])
            raise UnreadableRecords(f"Records that cannot be read are left out: {count:,}. {named}")

    async def _batches(self, wanted: AuditFilter, before: str | None, start: str) -> AsyncIterator[list[str]]:
        ending = ".json" if wanted.tool is None else _name_ending(wanted.tool.strip()).casefold()
        async for day in self._days(_ROOT, wanted, before):
            if day >= start[: len(day)]:
                stored = [name for name in await self._names(day) if name.casefold().endswith(ending)]
                names = [name for name in _in_order(_latest_revisions(stored), before) if name >= start]
                for first in range(0, len(names), _READ_AT_ONCE):
                    yield names[first : first + _READ_AT_ONCE]

    async def _names(self, day: str) -> list[str]:
        """Another tenant's record is not even read, so no count or fault tells of it."""
        names = await self._store.names(day)
        if self._reach == EVERYONE:
            return names
        return [name for name in names if ((tag := _TAG.search(name)) and tag[1]) in self._tags]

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

    async def _record(self, name: str, stored: bytes | None) -> AuditRecord | None:
        try:
            return None if stored is None else read(AuditRecord, await self._store.unsealed(stored))
        except (Unreadable, UnreadableRun) as fault:
            self.faults.append(f"{name}: {str(fault).rstrip('.')}.")
            return None


def _in_order(names: list[str], before: str | None) -> list[str]:
    return names if before is None else [name for name in reversed(names) if name < before]
