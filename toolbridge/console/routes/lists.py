"""The pages that list things."""

import asyncio
from bisect import bisect_right
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Query, Request, Response

from toolbridge.client.search.inbox import position
from toolbridge.client.search.listing import readable_part
from toolbridge.console.forms.filters import WantedRequests, WantedRuns
from toolbridge.console.site import Here, Site
from toolbridge.console.views.chart import Chart
from toolbridge.console.views.rendering import page
from toolbridge.errors import Incomplete, SearchUnavailable
from toolbridge.presentation.endings import ENDINGS
from toolbridge.records.runs import Ending, RunState
from toolbridge.reviewers.accounts import Person

router = APIRouter(include_in_schema=False)

PageNumber = Annotated[int, Query(alias="page", ge=1, le=10_000)]
REQUESTS_PER_PAGE = 20
RUNS_PER_PAGE = 50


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
    mine = [r for r in everyones if not person.why_not(r)] if person.may_decide else everyones
    found = everyones if show == "all" else mine
    first = bisect_right(found, after, key=position) if after else (number - 1) * size
    # A request whose dialog is open stays on the page, even if others have pushed it off.
    held = request.headers.get("x-open-request")
    on_page = {held, *(r.id for r in found[first : first + size])}
    shown = [r for r in everyones if r.id in on_page]
    back = min(first, len(found)) - size
    return page(
        request,
        "inbox.html",
        cards=list(zip(shown, await asyncio.gather(*map(site.reader.around, shown)), strict=True)),
        total=len(found),
        others=len(everyones) - len(mine),
        show_all=show == "all",
        other_view=_link(request, show="mine" if show == "all" else "all"),
        first=first,
        last=min(first + size, len(found)),
        previous=first and _link(request, after=position(found[back - 1]) if back > 0 else None),
        next=first + size < len(found) and _link(request, after=position(found[first + size - 1])),
        lack=unreadable and Incomplete(unreadable, found),
        wanted=wanted,
        **await _choices(site, {r.agent for r in found}, {r.tool for r in found}),
    )


@router.get("/runs")
async def runs(site: Here, request: Request, wanted: WantedRuns, number: PageNumber = 1) -> Response:
    size, refreshing = RUNS_PER_PAGE, "x-live" in request.headers
    try:
        found, fault = (
            await site.reader.runs(wanted, size + 1, (number - 1) * size, optional=refreshing),
            None,
        )
    except SearchUnavailable as lack:
        found, fault = [], str(lack)
    return page(
        request,
        "runs.html",
        runs=found[:size],
        fault=fault,
        number=number,
        previous=number > 1 and _link(request, page=number - 1),
        next=len(found) > size and _link(request, page=number + 1),
        wanted=wanted,
        states=get_args(RunState),
        endings=get_args(Ending),
        badges={name: words.badge for name, words in ENDINGS.items()},
        **await _choices(site, set(), set()),
    )


@router.get("/costs")
async def costs(site: Here, request: Request, days: Annotated[int, Query(ge=1, le=366)] = 30) -> Response:
    first = datetime.now(UTC).date() - timedelta(days=days - 1)
    rows, lack = await readable_part(site.reader.costs(first))
    return page(request, "costs.html", chart=Chart(rows, first, days), partial=rows.partial_runs, lack=lack)


async def _choices(site: Site, agents: set[str], tools: set[str]) -> dict[str, Any]:
    return {
        "agents": sorted({*agents, *await site.known_agents()}),
        "tools": sorted({*tools, *await site.reader.offered("tool")}),
        "unserved": await site.reader.unserved_queues(),
    }


def _link(request: Request, **place: object) -> str:
    """Another page of this list, with the same filters."""
    url = request.url.remove_query_params(["after", "page"])
    return "?" + url.include_query_params(**{name: value for name, value in place.items() if value}).query
