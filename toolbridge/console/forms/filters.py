"""Filters as a query string gives them, for the pages and the API alike."""

from datetime import date
from typing import Annotated, Any, Literal

from fastapi import Depends, HTTPException, Query

from toolbridge.client.search.filters import SCAN, EndingSought, RequestFilter, RunFilter
from toolbridge.client.search.keys import KeyFilter, KeyState
from toolbridge.client.starting import checked
from toolbridge.records.decisions import RequestKind
from toolbridge.records.status import RunState

Blank = Literal[""]  # a form sends the fields that were left empty too
Typed = Annotated[str, Query(description="Part of an ID, a title or a value, or NAME=VALUE.")]
HowMany = Annotated[int, Query(description="How many `search` reads in full.")]


async def _common(
    search: Typed = "",
    context: Annotated[list[str] | None, Query(description="NAME=TEXT. All must match.")] = None,
    agent: str = "",
    tool: str = "",
    since: Annotated[date | Blank, Query(description="The first UTC day.")] = "",
    until: Annotated[date | Blank, Query(description="The last UTC day.")] = "",
) -> dict[str, Any]:
    context = [pair for pair in context or () if pair.strip()]
    if not all("=" in pair for pair in context):
        raise HTTPException(422, "context: write NAME=TEXT, such as customer=c-1")
    chosen = {
        "search": search.strip() and search,
        "agent": agent,
        "tool": tool,
        "since": since,
        "until": until,
        "context": {
            name.strip(): value.strip() for name, _, value in (pair.partition("=") for pair in context)
        },
    }
    return {name: value for name, value in chosen.items() if value}


Common = Annotated[dict[str, Any], Depends(_common)]


async def _requests(common: Common, kind: RequestKind | Blank = "") -> RequestFilter:
    return checked(RequestFilter, **common, kind=kind or None)


async def _runs(
    common: Common, state: RunState | Blank = "", ending: EndingSought | Blank = "", scan: HowMany = SCAN
) -> RunFilter:
    return checked(RunFilter, **common, state=state or None, ending=ending or None, scan=scan)


async def _keys(
    search: Typed = "", tool: str = "", state: KeyState | Blank = "", scan: HowMany = SCAN
) -> KeyFilter:
    return checked(
        KeyFilter, search=search.strip() or None, tool=tool or None, state=state or None, scan=scan
    )


WantedKeys = Annotated[KeyFilter, Depends(_keys)]
WantedRequests = Annotated[RequestFilter, Depends(_requests)]
WantedRuns = Annotated[RunFilter, Depends(_runs)]
