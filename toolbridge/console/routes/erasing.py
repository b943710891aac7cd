"""Erasing a customer: a page that shows what would go, and the API that does it."""

import logging
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import Field, StrictBool

from toolbridge.console.auth.access import Reviewer
from toolbridge.console.site import Here
from toolbridge.console.views.rendering import page
from toolbridge.errors import ToolbridgeError
from toolbridge.presentation.erasure import erasure_text, kept_lines
from toolbridge.records.erasure import Erasure

from . import api
from .start import parse_context

logger = logging.getLogger(__name__)
router = APIRouter(dependencies=api.router.dependencies, responses=api.router.responses)


class Erase(api.Body):
    context: dict[str, Any] = Field(description="The names and values that the customer's runs have.")
    reason: api.Note
    audit: StrictBool = Field(False, description="Strip their archived calls too.")
    dry_run: StrictBool = Field(False, description="Only say what would go.")


class Erased(Erasure):
    message: str


@router.post("/api/erasures")
async def erase(site: Here, who: Reviewer, body: Erase) -> Erased:
    """Erase a customer's runs and files, and what is kept with their keys. `kept` says what had to stay."""
    erasure = await site.client.erase(by=who.name, **body.model_dump())
    if not body.dry_run:
        logger.info("%s erased a customer", who.name)
    return Erased(**erasure.model_dump(), message=" ".join([erasure_text(erasure), *kept_lines(erasure)]))


@router.get("/erase", include_in_schema=False)
async def erase_page(
    site: Here, who: Reviewer, request: Request, whom: str = "", audit: bool = False
) -> Response:
    context, plan, fault = {}, None, None
    try:
        if context := parse_context(whom):
            plan = await site.client.erase(
                context=context, by=who.name, reason="Look.", audit=audit, dry_run=True
            )
    except ToolbridgeError as error:
        fault = str(error)
    return page(
        request,
        "erase.html",
        400 if fault else 200,
        whom=whom,
        sought=context,
        audit=audit,
        plan=plan,
        summary=plan and erasure_text(plan),
        kept=kept_lines(plan) if plan else [],
        fault=fault,
    )
