"""Seeing what holds a remembered key, and making it forget. The call's result is never shown."""

import logging
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from toolbridge.console.auth.access import Reviewer
from toolbridge.console.site import Here
from toolbridge.console.views.rendering import page
from toolbridge.records.keys import HeldKey

from . import api

logger = logging.getLogger(__name__)
router = APIRouter(dependencies=api.router.dependencies, responses=api.router.responses)

_PARTS = "What the tool's `key` returns; a tuple, part by part."


class Forget(api.Body):
    tool: str
    key: list[str] = Field(description=_PARTS)
    reason: api.Note
    held_by: str | None = Field(None, description="The run that was seen holding it. Another's is not freed.")


@router.get("/api/keys", response_model_exclude={"result"})
async def get_key(site: Here, tool: str, key: Annotated[list[str], Query(description=_PARTS)]) -> HeldKey:
    """Whether a remembered key is free and, if not, which run has it."""
    return await site.client.key(tool, tuple(key))


@router.post("/api/forgettings", status_code=204)
async def forget_key(site: Here, who: Reviewer, body: Forget) -> None:
    """Free a key, so that its effect can happen again."""
    await site.client.forget(
        body.tool, tuple(body.key), by=who.name, reason=body.reason, held_by=body.held_by
    )
    logger.info("%s had a key of %r forgotten", who.name, body.tool)


@router.get("/keys", include_in_schema=False)
async def keys_page(site: Here, request: Request, tool: str = "", key: str = "") -> Response:
    tool, parts = tool.strip(), [part.strip() for part in key.splitlines() if part.strip()]
    held = await get_key(site, tool, parts) if tool and parts else None
    tools = sorted(await site.reader.offered("tool"))
    return page(request, "keys.html", tool=tool, parts=parts, held=held, tools=tools)
