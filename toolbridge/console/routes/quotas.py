"""What is used of each limit and budget, and the stop switch."""

import asyncio
import logging
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from pydantic import Field

from toolbridge.client.client import Client, confined
from toolbridge.console.auth.access import Reviewer
from toolbridge.console.site import Here, Site
from toolbridge.console.views.rendering import page
from toolbridge.errors import ToolbridgeError
from toolbridge.presentation.quotas import pause_target, share_used
from toolbridge.records.pauses import NO_TENANT, Pause
from toolbridge.records.people import Name
from toolbridge.records.quotas import QuotaUse
from toolbridge.records.tenants import Reach

from . import api

logger = logging.getLogger(__name__)
router = APIRouter(dependencies=api.router.dependencies, responses=api.router.responses)

_ROWS = 200


class Target(api.Body):
    """With neither `tool` nor `agent`, every effect."""

    tool: Name | None = None
    agent: Name | None = None
    tenant: str | None = Field(
        None, description="Without it, all that you reach. Empty for runs with no tenant."
    )

    def client_in(self, site: Site) -> Client:
        if self.tenant == NO_TENANT:
            return confined(site.client, Reach.of([None]))
        return site.client.tenant(self.tenant) if self.tenant else site.client


class NewPause(Target):
    reason: api.Note


class Resumption(Target):
    reason: api.Note = ""


@router.get("/api/limits")
async def list_limits(site: Here) -> list[QuotaUse]:
    """Each limit and budget that has something used or reserved in its window."""
    return await site.reader.limits()


@router.get("/api/pauses")
async def list_pauses(site: Here) -> list[Pause]:
    return await site.client.pauses()


@router.post("/api/pauses", status_code=201)
async def pause(site: Here, who: Reviewer, body: NewPause) -> Pause:
    """Once this has answered, calls of that tool or agent wait."""
    made = await body.client_in(site).pause(tool=body.tool, agent=body.agent, by=who.name, reason=body.reason)
    logger.info("%s paused %s", who.name, pause_target(made))
    return made


@router.post("/api/resumptions", status_code=204)
async def resume(site: Here, who: Reviewer, body: Resumption) -> None:
    """Lift the pause that was made with the same `tool`, `agent` and `tenant`."""
    await body.client_in(site).resume(tool=body.tool, agent=body.agent, by=who.name, reason=body.reason)


@router.get("/limits", include_in_schema=False)
async def limits_page(site: Here, request: Request) -> Response:
    uses = sorted(await site.reader.limits(), key=share_used, reverse=True)
    request.state.pauses = await site.client.pauses()
    return page(
        request,
        "limits.html",
        uses=uses[:_ROWS],
        more=len(uses[_ROWS:]),
        tools=sorted(await site.reader.offered("tool")),
        agents=await site.known_agents(),
    )


async def note_pauses(site: Here, request: Request) -> None:
    """For the banner on every page, which must not hold a page up."""
    is_page = request.method == "GET" and not request.scope["path"].startswith(
        ("/api/", "/live/", "/nested/")
    )
    if is_page and request.state.person:
        with suppress(ToolbridgeError, TimeoutError):
            async with asyncio.timeout(1):
                request.state.pauses = await site.reader.pauses()
