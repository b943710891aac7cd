"""Filters as a query string gives them, for the pages and the API alike."""

from datetime import date
from typing import Annotated, Any, Literal

from fastapi import Depends, HTTPException, Query

from toolbridge.client.search.filters import RequestFilter, RunFilter
from toolbridge.client.starting import checked
from toolbridge.records.decisions import RequestKind
from toolbridge.records.runs import Ending, RunState

Blank = Literal[""]  # a form sends the fields that were left empty too


async def _common(
    search: Annotated[str, Query(description="A run's ID, or any whole value in its context.")] = "",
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
    }
    chosen["context"] = dict(pair.split("=", 1) for pair in context)  # type: ignore[assignment]
    return {name: value for name, value in chosen.items() if value}


Common = Annotated[dict[str, Any], Depends(_common)]


async def _requests(common: Common, kind: RequestKind | Blank = "") -> RequestFilter:
    return checked(RequestFilter, **common, kind=kind or None)


async def _runs(common: Common, state: RunState | Blank = "", ending: Ending | Blank = "") -> RunFilter:
    return checked(RunFilter, **common, state=state or None, ending=ending or None)


WantedRequests = Annotated[RequestFilter, Depends(_requests)]
WantedRuns = Annotated[RunFilter, Depends(_runs)]
