"""Finding runs. Temporal matches only whole values, so parts are sought by reading the latest runs."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from datetime import UTC
from typing import NamedTuple

from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.client import Client

from toolbridge.errors import SearchUnavailable, UnreadableRun
from toolbridge.presentation.values import counted, utc
from toolbridge.records import names
from toolbridge.records.runs import About, Title
from toolbridge.records.status import Summary
from toolbridge.records.tenants import Reach
from toolbridge.temporal.search import Index

from .filters import RunFilter, further_than
from .listing import Found, listed, memo, rows


class Row(NamedTuple):
    info: WorkflowExecutionInfo
    about: About | None
    unreadable: bool = False

    @property
    def id(self) -> str:
        return self.info.execution.workflow_id


Scanner = Callable[[Client, Reach, str, int], Awaitable[list[Row]]]


async def scan(temporal: Client, reach: Reach, where: str, most: int) -> list[Row]:
    """The first rows that Temporal lists, of which any search can then make its own choice."""
    found: list[Row] = []
    async with aclosing(_rows(temporal, reach, where, min(most, 1000))) as every:
        async for row in every:
            found.append(row)
            if len(found) == most:
                break
    return found


async def find_runs(
    temporal: Client, reach: Reach, wanted: RunFilter, limit: int, offset: int = 0, scanner: Scanner = scan
) -> Found[Summary]:
    index, end = Index(temporal.data_converter.payload_codec), offset + limit
    where, page = wanted.query(index), _Page(wanted, end)
    caveats, found = [], Found[Summary]()
    if not wanted.search:
        await page.read(temporal, reach, where, 1000 if wanted.context else min(end + 1, 1000))
    else:
        latest = await scanner(temporal, reach, where, wanted.scan)
        for row in latest:
            page.offer(row)
        if len(latest) == wanted.scan and not page.is_full:
            found.scan_more = further_than(wanted.scan)
            caveats.append(await _look_beyond(temporal, reach, wanted, index, page, latest))
    if page.unread:
        caveats.append(
            f"Only the IDs were searched of {counted(len(page.unread), 'run')} that cannot be read here. "
            "A missing encryption key is one cause."
        )
    found += [await listed(temporal, row.info) for row in list(page.rows.values())[offset:]]
    found.caveat = " ".join(caveats) or None
    return found


async def _look_beyond(
    temporal: Client, reach: Reach, wanted: RunFilter, index: Index, page: "_Page", latest: list[Row]
) -> str:
    """Add the older runs that Temporal itself can find, and say what that leaves out."""
    last, where = latest[-1].info, wanted.query(index)
    ended = last.HasField("close_time")
    back = f", back to {utc(last.close_time.ToDatetime(UTC))}" if ended else ""
    looked = f"The first {counted(len(latest), 'run')} of this list were searched in full{back}."
    try:
        await page.read(temporal, reach, f"{where} AND {wanted.whole_matches(reach, index)}", 1000)
    except SearchUnavailable as lack:
        await page.read(temporal, reach, f"{where} AND {wanted.whole_matches(reach, None)}", 1000)
        return f"{looked} The rest are found only by a whole ID. {lack}"
    return f"{looked} The rest are found only by a whole ID or a whole value of their context."


class _Page:
    def __init__(self, wanted: RunFilter, size: int) -> None:
        self._wanted, self._size = wanted, size
        self._met: set[str] = set()
        self.rows: dict[str, Row] = {}
        self.unread: set[str] = set()

    @property
    def is_full(self) -> bool:
        return len(self.rows) >= self._size

    def offer(self, row: Row) -> None:
        # A reset leaves a second, older row with the same ID.
        if self.is_full or row.id in self._met:
            return
        self._met.add(row.id)
        if self._wanted.fits(row.id, row.about):
            self.rows[row.id] = row
        elif row.unreadable:
            self.unread.add(row.id)

    async def read(self, temporal: Client, reach: Reach, where: str, page_size: int) -> None:
        async with aclosing(_rows(temporal, reach, where, page_size)) as every:
            async for row in every:
                self.offer(row)
                if self.is_full:
                    break


async def _rows(temporal: Client, reach: Reach, where: str, page_size: int) -> AsyncGenerator[Row, None]:
    async for info in rows(temporal, reach, where, page_size):
        try:
            about = await memo(temporal, info.memo, names.ABOUT_MEMO, About)
            if about and (title := await memo(temporal, info.memo, names.TITLE_MEMO, Title)):
                about.title = title.text
        except UnreadableRun:
            yield Row(info, None, unreadable=True)
        else:
            yield Row(info, about)
