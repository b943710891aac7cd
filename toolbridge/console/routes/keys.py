"""Listing remembered keys, seeing what holds one, and making it forget. No result is shown."""

import logging
from typing import Annotated, get_args

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import Field

from toolbridge.client.keys import Digest
from toolbridge.client.search.keys import KeyState
from toolbridge.console.auth.access import Reviewer
from toolbridge.console.forms.filters import WantedKeys
from toolbridge.console.site import Here
from toolbridge.console.views.rendering import link, page
from toolbridge.records.keys import HeldKey

from . import api
from .lists import PageNumber

logger = logging.getLogger(__name__)
router = APIRouter(dependencies=api.router.dependencies, responses=api.router.responses)

_PARTS = "What the tool's `key` returns; a tuple, part by part."
_DIGEST = "^[0-9a-f]{40}$"
KEYS_PER_PAGE = 50


class Forget(api.Body):
    tool: str
    key: list[str] = Field(default_factory=list, description=_PARTS)
    digest: str | None = Field(None, pattern=_DIGEST, description="In place of `key`: a listed key's `key`.")
    reason: api.Note
    held_by: str | None = Field(None, description="The run that was seen holding it. Another's is not freed.")


@router.get("/api/keys", response_model_exclude={"result"})
async def get_key(site: Here, tool: str, key: Annotated[list[str], Query(description=_PARTS)]) -> HeldKey:
    """Whether a remembered key is free and, if not, which run has it."""
    return await site.client.key(tool, tuple(key))


@router.get("/api/held-keys", response_model_exclude={"__all__": {"result"}})
async def list_keys(
    site: Here, response: Response, wanted: WantedKeys, limit: api.Limit = 50, offset: api.Offset = 0
) -> list[HeldKey]:
    """The keys that are held, the newest first. `Toolbridge-Caveat` says where a search could not look."""
    return api.with_caveat(response, await site.reader.keys(wanted, limit, offset))


@router.post("/api/forgettings", status_code=204)
async def forget_key(site: Here, who: Reviewer, body: Forget) -> None:
    """Free a key, so that its effect can happen again."""
    await site.client.forget(
        body.tool,
        Digest(body.digest) if body.digest else tuple(body.key),
        by=who.name,
        reason=body.reason,
        held_by=body.held_by,
    )
    logger.info("%s had a key of %r forgotten", who.name, body.tool)


@router.get("/keys", include_in_schema=False)
async def keys_page(site: Here, request: Request, wanted: WantedKeys, number: PageNumber = 1) -> Response:
    found = await site.reader.keys(wanted, KEYS_PER_PAGE + 1, (number - 1) * KEYS_PER_PAGE)
    return page(
        request,
        "keys.html",
        keys=found[:KEYS_PER_PAGE],
        found=found,
        further=link(request, scan=found.scan_more),
        wanted=wanted,
        tools=sorted({*await site.reader.offered("tool"), *(held.tool for held in found)}),
        states=get_args(KeyState),
        number=number,
        previous=number > 1 and link(request, page=number - 1),
        next=len(found) > KEYS_PER_PAGE and link(request, page=number + 1),
    )


@router.get("/keys/{tool}/{digest}", include_in_schema=False)
async def key_page(
    site: Here, request: Request, tool: str, digest: Annotated[str, Path(pattern=_DIGEST)]
) -> Response:
    return page(request, "key.html", held=await site.client.key(tool, Digest(digest)))
