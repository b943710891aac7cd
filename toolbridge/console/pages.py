"""The pages that list things, and the one that starts a run."""

import uuid
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from toolbridge.client.listing import readable_part
from toolbridge.errors import ToolbridgeError, Unreachable
from toolbridge.records.runs import RunState

from .access import Reviewer
from .api import NewRun, start_run
from .chart import Chart
from .context import Here
from .editing import parse_object
from .formats import segment
from .rendering import page

router = APIRouter(include_in_schema=False)

PageNumber = Annotated[int, Query(alias="page", ge=1, le=10_000)]
REQUESTS_PER_PAGE = 20
RUNS_PER_PAGE = 50


@router.get("/")
async def inbox(site: Here, request: Request, number: PageNumber = 1) -> Response:
    size = REQUESTS_PER_PAGE
    found, lack = await readable_part(site.client.pending(limit=size + 1, offset=(number - 1) * size))
    more = len(found) > size
    return page(request, "inbox.html", requests=found[:size], number=number, more=more, lack=lack)


@router.get("/runs")
async def runs(
    site: Here, request: Request, agent: str = "", state: RunState | Literal[""] = "", number: PageNumber = 1
) -> Response:
    size = RUNS_PER_PAGE
    found = await site.client.runs(
        agent=agent or None, state=state or None, limit=size + 1, offset=(number - 1) * size
    )
    return page(
        request,
        "runs.html",
        runs=found[:size],
        number=number,
        more=len(found) > size,
        chosen={"agent": agent, "state": state},
        agents=[]
        if "x-live" in request.headers
        else await site.known_agents(),  # the filters are not redrawn
        states=get_args(RunState),
    )


@router.get("/costs")
async def costs(site: Here, request: Request, days: Annotated[int, Query(ge=1, le=366)] = 30) -> Response:
    first = datetime.now(UTC).date() - timedelta(days=days - 1)
    rows, lack = await readable_part(site.client.costs(since=first))
    return page(request, "costs.html", chart=Chart(rows, first, days), lack=lack)


class StartForm(BaseModel):
    agent: str = ""
    prompt: str = ""
    context: str = ""
    chat: bool = False
    id: str = Field(default_factory=lambda: f"console-{uuid.uuid4().hex[:10]}")
    """Chosen when the form is drawn, so that sending it twice starts one run."""


@router.get("/start")
async def start_page(site: Here, who: Reviewer, request: Request) -> Response:
    return page(request, "start.html", form=StartForm(), agents=await site.known_agents(), fault=None)


@router.post("/start")
async def start(site: Here, who: Reviewer, request: Request, form: Annotated[StartForm, Form()]) -> Response:
    try:
        new = NewRun(
            agent=form.agent.strip(),
            prompt=form.prompt.replace("\r\n", "\n"),  # a browser sends every line end as CRLF
            context=parse_object("Context", form.context),
            id=form.id.strip(),
            chat=form.chat,
        )
        run = await start_run(site, who, new)
    except ToolbridgeError as fault:
        agents = [] if isinstance(fault, Unreachable) else await site.known_agents()
        return page(request, "start.html", 400, form=form, agents=agents, fault=str(fault))
    return RedirectResponse(f"/runs/{segment(run.id)}", 303)
