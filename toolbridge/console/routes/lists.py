"""The pages that list things."""

import asyncio
from bisect import bisect_right
from calendar import monthrange
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, Literal, get_args
from urllib.parse import unquote

from fastapi import APIRouter, Query, Request, Response

from toolbridge.client.search.inbox import position
from toolbridge.client.search.listing import Found, readable_part
from toolbridge.console.forms.filters import WantedRequests, WantedRuns
from toolbridge.console.site import Here, Site
from toolbridge.console.views.chart import Chart
from toolbridge.console.views.formats import places_for
from toolbridge.console.views.rendering import link, page
from toolbridge.errors import Incomplete, SearchUnavailable, ToolbridgeError
from toolbridge.presentation.endings import ENDINGS
from toolbridge.records.decisions import Request as OpenRequest
from toolbridge.records.runs import Ending
from toolbridge.records.status import RunState, Status, Summary
from toolbridge.reviewers.accounts import Person

router = APIRouter(include_in_schema=False)

PageNumber = Annotated[int, Query(alias="page", ge=1, le=10_000)]
REQUESTS_PER_PAGE = 20
RUNS_PER_PAGE = 50
_FRESH_SECONDS = 2


@router.get("/")
async def inbox(
    site: Here,
    request: Request,
    wanted: WantedRequests,
    after: str = "",
    number: PageNumber = 1,
    show: Literal["mine", "all", ""] = "",
) -> Response:
    size = REQUESTS_PER_PAGE
    everyones, unreadable = await site.reader.inbox(wanted)
    person: Person = request.state.person
    others = {r.id for r in everyones if person.may_decide and (person.why_not(r) or person.has_voted(r))}
    found = everyones if show == "all" else [r for r in everyones if r.id not in others]
    first = bisect_right(found, after, key=position) if after else (number - 1) * size
    back = min(first, len(found)) - size
    return page(
        request,
        "inbox.html",
        cards=await _cards(site, found[first : first + size], everyones, request),
        total=len(found),
        others=len(others),
        show_all=show == "all",
        other_view=link(request, show="mine" if show == "all" else "all"),
        first=first,
        last=min(first + size, len(found)),
        previous=first and link(request, after=position(found[back - 1]) if back > 0 else None),
        next=first + size < len(found) and link(request, after=position(found[first + size - 1])),
        lack=unreadable and Incomplete(unreadable, found),
        chats=await _chats_waiting_for(site, person),
        wanted=wanted,
        **await _choices(site, {r.agent for r in found}, {r.tool for r in found}),
    )


async def _chats_waiting_for(site: Site, person: Person) -> int:
    takeovers = (run.takeover for run in await site.reader.handoffs(optional=True))
    return sum(not (each.holder or each.why_not(person.name, person.groups)) for each in takeovers if each)


async def _cards(
    site: Site, on_page: list[OpenRequest], listed: list[OpenRequest], request: Request
) -> list[tuple[OpenRequest, Status | None]]:
    """A request whose dialog is open is read from its run, and stays even if others push it off the page."""
    held_id, _, held_run = unquote(request.headers.get("x-open-request", "")).partition(" ")
    shown = {r.id: r for r in [*on_page, *(r for r in listed if r.id == held_id)]}
    runs = await asyncio.gather(*map(site.reader.around, shown.values()))
    cards = dict(zip(shown, zip(shown.values(), runs, strict=True), strict=True))
    if held_run:
        with suppress(TimeoutError, ToolbridgeError):  # the list's own copy will do until the next refresh
            async with asyncio.timeout(_FRESH_SECONDS):
                held, run = await site.reader.as_it_is_now(held_run, held_id)
            cards.pop(held_id, None)
            cards |= {held_id: (held, run)} if held else {}
    return sorted(cards.values(), key=lambda card: position(card[0]))


@router.get("/runs")
async def runs(site: Here, request: Request, wanted: WantedRuns, number: PageNumber = 1) -> Response:
    size, refreshing = RUNS_PER_PAGE, "x-live" in request.headers
    try:
        found, fault = (
            await site.reader.runs(wanted, size + 1, (number - 1) * size, optional=refreshing),
            None,
        )
    except SearchUnavailable as lack:
        found, fault = Found[Summary](), str(lack)
    return page(
        request,
        "runs.html",
        runs=found[:size],
        found=found,
        further=link(request, scan=found.scan_more),
        places=places_for(run.spend.priced for run in found[:size]),
        fault=fault,
        number=number,
        previous=number > 1 and link(request, page=number - 1),
        next=len(found) > size and link(request, page=number + 1),
        wanted=wanted,
        states=get_args(RunState),
        endings=["unanswered", *get_args(Ending)],
        badges={name: words.badge for name, words in ENDINGS.items()} | {"unanswered": "No answer (any)"},
        **await _choices(site, set(), set()),
    )


@router.get("/costs")
async def costs(
    site: Here,
    request: Request,
    days: Annotated[int, Query(ge=1, le=366)] = 30,
    month: Annotated[str | None, Query(pattern=r"^[12]\d{3}-(0[1-9]|1[0-2])$")] = None,
) -> Response:
    today = datetime.now(UTC).date()
    first = date.fromisoformat(f"{month}-01") if month else today - timedelta(days=days - 1)
    days = monthrange(first.year, first.month)[1] if month else days
    rows, lack = await readable_part(site.reader.costs(first, first + timedelta(days=days - 1)))
    months = [today.replace(day=1)]
    while len(months) < 13:
        months.append((months[-1] - timedelta(days=1)).replace(day=1))
    return page(
        request,
        "costs.html",
        chart=Chart(rows, first, days),
        partial=rows.partial_runs,
        lack=lack,
        month=first if month else None,
        months=sorted({*months, first} if month else months, reverse=True),
    )


async def _choices(site: Site, agents: set[str], tools: set[str]) -> dict[str, Any]:
    return {
        "agents": sorted({*agents, *await site.known_agents()}),
        "tools": sorted({*tools, *await site.reader.offered("tool")}),
        "unserved": await site.reader.unserved_queues(),
    }
