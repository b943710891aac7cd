"""The archive: a page, a download and the API. All of them work with no Temporal."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from toolbridge.audit.archive import Archive, AuditFilter, name_of
from toolbridge.audit.sheet import csv_lines
from toolbridge.audit.verifying import SOUND, verification_of
from toolbridge.client.archive_coverage import archive_coverage
from toolbridge.client.starting import checked
from toolbridge.console.forms.filters import Common
from toolbridge.console.site import Here, Site
from toolbridge.console.views.rendering import page
from toolbridge.errors import ToolbridgeError
from toolbridge.records.audit import AuditRecord

from . import api

router = APIRouter(dependencies=api.router.dependencies, responses=api.router.responses)

RECORDS_PER_PAGE = 50
_USUAL_DAYS = 30
_LATEST = "~"  # after every name


async def _wanted(
    common: Common, person: Annotated[str, Query(description="Started or decided.")] = ""
) -> AuditFilter:
    if unknown := sorted(common.keys() - AuditFilter.model_fields.keys()):
        raise ToolbridgeError(f"The archive cannot be filtered by {unknown[0]}.")
    wanted = checked(AuditFilter, **common, person=person.strip() or None)
    last = wanted.until or datetime.now(UTC).date()
    wanted.since = wanted.since or last - min(timedelta(days=_USUAL_DAYS), last - last.min)
    return wanted


Wanted = Annotated[AuditFilter, Depends(_wanted)]


@dataclass
class _Page:
    records: list[AuditRecord] = field(default_factory=list)
    next: str | None = None

    async def fill(self, site: Site, wanted: AuditFilter, before: str, limit: int) -> None:
        archive = Archive(site.store())
        async with aclosing(archive.read(wanted, before=before or _LATEST)) as found:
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
    await (found := _Page()).fill(site, wanted, before, limit)
    if found.next:
        response.headers["Toolbridge-Next"] = found.next
    return found.records


@router.get("/audit", include_in_schema=False)
async def audit_page(site: Here, request: Request, wanted: Wanted, before: str = "") -> Response:
    found, fault, trusted = _Page(), None, site.client.settings.trusted_keys
    try:
        await found.fill(site, wanted, before, RECORDS_PER_PAGE)
    except ToolbridgeError as error:
        fault = str(error)
    newest = request.url.remove_query_params("before")
    return page(
        request,
        "audit.html",
        rows=[(record, verification_of(record, trusted) if trusted else None) for record in found.records],
        fault=fault,
        coverage=await archive_coverage(site.client),
        has_store=bool(site.client.settings.store),
        wanted=wanted,
        query=newest.query,
        previous=before and f"?{newest.query}",
        next=found.next and f"?{newest.include_query_params(before=found.next).query}",
        sound=SOUND,
    )


@router.get("/audit.csv", include_in_schema=False)
async def audit_sheet(site: Here, wanted: Wanted) -> Response:
    """A fault cuts the download off, so that a browser does not save part of it as the whole."""
    trusted = site.client.settings.trusted_keys
    lines = csv_lines(
        Archive(site.store()).read(wanted), partial(verification_of, trusted=trusted) if trusted else None
    )

    async def marked_as_utf8() -> AsyncIterator[str]:
        yield "\ufeff"  # or Excel reads it in the machine's own encoding
        async for line in lines:
            yield line

    headers = {"Content-Disposition": 'attachment; filename="audit.csv"'}
    return StreamingResponse(marked_as_utf8(), media_type="text/csv", headers=headers)
