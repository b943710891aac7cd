"""The archive: a page, a download and the API. All of them work with no Temporal."""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import partial
from itertools import islice
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse, StreamingResponse

from toolbridge.audit.archive import Archive, AuditFilter, name_of
from toolbridge.audit.sheet import Sheet
from toolbridge.audit.verifying import SOUND, verification_of
from toolbridge.client.archive_coverage import archive_coverage
from toolbridge.client.starting import checked
from toolbridge.console.forms.filters import Common
from toolbridge.console.site import Here, Site
from toolbridge.console.views.rendering import link, page
from toolbridge.errors import ToolbridgeError, UnreadableRecords
from toolbridge.records.audit import AuditRecord

from . import api

router = APIRouter(dependencies=api.router.dependencies, responses=api.router.responses)

RECORDS_PER_PAGE = 50
_USUAL_DAYS = 30
_MOST_READ = 3_000  # for one page
_LATEST = "~"  # after every name


async def _wanted(
    common: Common,
    person: Annotated[str, Query(description="Started, decided, cancelled or had a key forgotten.")] = "",
    approved_by: Annotated[str, Query(description="The call ran on their approval.")] = "",
) -> AuditFilter:
    if unknown := sorted(common.keys() - AuditFilter.model_fields.keys()):
        raise ToolbridgeError(f"The archive cannot be filtered by {unknown[0]}.")
    return checked(
        AuditFilter, **common, person=person.strip() or None, approved_by=approved_by.strip() or None
    )


Wanted = Annotated[AuditFilter, Depends(_wanted)]


def _usual_since(wanted: AuditFilter) -> date:
    last = wanted.until or datetime.now(UTC).date()
    return last - min(timedelta(days=_USUAL_DAYS), last - last.min)


@dataclass
class _Page:
    records: list[AuditRecord] = field(default_factory=list)
    next: str | None = None

    async def fill(self, archive: Archive, found: AsyncGenerator[AuditRecord, None], limit: int) -> None:
        async with aclosing(found):
            async for record in found:
                if len(self.records) == limit:
                    self.next = name_of(self.records[-1])
                    break
                self.records.append(record)
        archive.require_whole()


@router.get("/api/audit")
async def list_records(
    site: Here, response: Response, wanted: Wanted, before: str = "", limit: api.Limit = 50
) -> list[AuditRecord]:
    """Archived calls, the latest first, from 30 days back unless `since` says otherwise.

    The header `Toolbridge-Next` is the `before` of the next page.
    """
    archive, wanted.since = site.archive(), wanted.since or _usual_since(wanted)
    await (found := _Page()).fill(archive, archive.read(wanted, before=before or _LATEST), limit)
    if found.next:
        response.headers["Toolbridge-Next"] = found.next
    return found.records


@router.get("/audit", include_in_schema=False)
async def audit_page(
    site: Here, request: Request, wanted: Wanted, before: str = "", after: str = ""
) -> Response:
    """It opens on the last 30 days. With From cleared, it goes back to the archive's beginning."""
    if not request.query_params:
        wanted.since = _usual_since(wanted)
    here = partial(link, request, since=wanted.since)
    if after:
        return RedirectResponse(here(before=await _start_of_page_above(site, wanted, after)), 303)
    found, fault, trusted, archive = _Page(), None, site.client.settings.trusted_keys, None
    try:
        archive = site.archive()
        records = archive.read(wanted, before=before or _LATEST, most=_MOST_READ)
        await found.fill(archive, records, RECORDS_PER_PAGE)
    except ToolbridgeError as error:
        fault = str(error)
    unsearched = archive.stopped_at if archive and not found.next else None
    return page(
        request,
        "audit.html",
        rows=[(record, verification_of(record, trusted) if trusted else None) for record in found.records],
        fault=fault,
        coverage=await archive_coverage(site.client),
        has_store=bool(site.client.settings.store),
        wanted=wanted,
        searched_to=unsearched and "-".join(unsearched.split("/")[1:4]),
        previous=before and here(after=before),
        next=(found.next or unsearched) and here(before=found.next or unsearched),
        sound=SOUND,
    )


async def _start_of_page_above(site: Site, wanted: AuditFilter, last: str) -> str | None:
    """The `before` of the page that ends with the record named `last`. `None` if that is the first page."""
    archive, found = site.archive(), _Page()
    with suppress(UnreadableRecords):  # that page will name them
        await found.fill(archive, archive.read(wanted, start=last, most=_MOST_READ), RECORDS_PER_PAGE + 1)
    return name_of(found.records[-1]) if len(found.records) > RECORDS_PER_PAGE else archive.stopped_at


@router.get("/audit.csv", include_in_schema=False)
async def audit_sheet(site: Here, wanted: Wanted) -> Response:
    archive, trusted = site.archive(), site.client.settings.trusted_keys
    sheet = Sheet(partial(verification_of, trusted=trusted) if trusted else None)
    await sheet.fill(archive, wanted)
    name = quote(_file_name(wanted, site.client.home, unreadable=len(archive.faults)))
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
    return StreamingResponse(_in_pieces(sheet.lines()), media_type="text/csv", headers=headers)


def _in_pieces(lines: Iterator[bytes]) -> Iterator[bytes]:
    """Each piece costs a turn in a thread."""
    while piece := b"".join(islice(lines, 500)):
        yield piece


def _file_name(wanted: AuditFilter, tenant: str | None, *, unreadable: int) -> str:
    """It names every filter, so that a saved sheet cannot pass for another."""
    chosen = wanted.model_dump(exclude_none=True, exclude={"since", "until", "context"}) | (
        wanted.context or {}
    )
    parts = [f"audit {wanted.since or 'start'} to {wanted.until or datetime.now(UTC).date()}"]
    parts += [f"tenant-{tenant}"] * bool(tenant)
    parts += [f"INCOMPLETE {unreadable} unreadable"] * bool(unreadable)
    parts += [f"{name}-{str(value).strip()[:40]}" for name, value in chosen.items()]
    return re.sub(r"[^\w.-]+", "_", " ".join(parts)).encode()[:200].decode(errors="ignore") + ".csv"
