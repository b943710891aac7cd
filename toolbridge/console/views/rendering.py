"""Turning templates and faults into responses."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from toolbridge.console.forms.edit import changes, exact_json, form_fields
from toolbridge.presentation.audit import decision_lines, outcome_text, subject_text
from toolbridge.presentation.decisions import (
    Forecast,
    changes_since_asked,
    decision_noun,
    decision_sentence,
    edit_seen,
    forecast,
)
from toolbridge.presentation.endings import state_badges
from toolbridge.presentation.events import contradiction, event_words
from toolbridge.presentation.handoffs import holder_text
from toolbridge.presentation.quotas import pause_target, pause_text, share_used, use_text
from toolbridge.presentation.requests import (
    KEY_STATES,
    KINDS,
    any_of,
    details,
    superseded_heading,
    votes_text,
)
from toolbridge.presentation.values import counted, utc
from toolbridge.records import limits
from toolbridge.records.signatures import shown_as
from toolbridge.records.tenants import tenant_of
from toolbridge.records.text import clip, compact_json, excerpt, public, well_formed
from toolbridge.records.usage import Spend

from . import formats

templates = Environment(
    loader=PackageLoader("toolbridge.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals.update(
    Forecast=Forecast,
    KEY_STATES=KEY_STATES,
    KINDS=KINDS,
    changes=changes,
    details=details,
    event_words=event_words,
    form_fields=form_fields,
    forecast=forecast,
    changes_since_asked=changes_since_asked,
    now=partial(datetime.now, UTC),
    state_badges=state_badges,
    limits=limits,
    shown_as=shown_as,
    Spend=Spend,
)
templates.filters.update(
    clip=clip,
    holder_text=holder_text,
    any_of=any_of,
    contradiction=contradiction,
    decision_noun=decision_noun,
    decision_sentence=decision_sentence,
    edit_seen=edit_seen,
    votes_text=votes_text,
    superseded_heading=superseded_heading,
    short_and_long=formats.short_and_long,
    excerpt=excerpt,
    tokens=formats.tokens,
    compact_json=compact_json,
    ascii_json=json.dumps,
    exact_json=exact_json,
    exact=formats.exact,
    prose=formats.prose,
    with_copied=formats.with_copied,
    span=formats.span,
    remaining=formats.remaining,
    moment=formats.moment,
    money=formats.money,
    cost=formats.cost,
    counted=counted,
    utc=utc,
    decision_lines=decision_lines,
    outcome_text=outcome_text,
    subject_text=subject_text,
    pause_target=pause_target,
    pause_text=pause_text,
    share_used=share_used,
    use_text=use_text,
    public=public,
    segment=formats.segment,
    tenant_of=tenant_of,
)


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    person = request.state.person
    can_sign_out = request.app.state.site.access.has_session(request)
    tenant = request.query_params.get("tenant", "").strip()
    values["pauses"] = getattr(request.state, "pauses", [])
    html = templates.get_template(template).render(
        person=person, tenant=tenant, can_sign_out=can_sign_out, **values
    )
    return HTMLResponse(html, status)


def link(request: Request, **place: object) -> str:
    """Another page of this list, with the same filters."""
    url = request.url.remove_query_params(["after", "before", "page"])
    return "?" + url.include_query_params(**{name: value for name, value in place.items() if value}).query


def wants_page(request: Request) -> bool:
    """False for the API and the codec, and for what a page's script asks."""
    by_script = request.headers.get("accept") == "text/event-stream" or "x-live" in request.headers
    return not (by_script or request.scope["path"].startswith(("/api/", "/codec/")))


def problem(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    message = well_formed(message)
    if wants_page(request):
        response: Response = page(request, "problem.html", status, status=status, message=message)
    else:
        response = JSONResponse({"message": message}, status)
    response.headers.update(headers or {})
    return response
