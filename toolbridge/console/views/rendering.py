"""Turning templates and faults into responses."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from toolbridge.console.forms.edit import changes, exact_json, form_fields
from toolbridge.presentation.decisions import decision_noun, decision_sentence, edit_seen, if_voted_for
from toolbridge.presentation.endings import ENDINGS
from toolbridge.presentation.events import contradiction, event_words
from toolbridge.presentation.requests import KEY_STATES, KINDS, any_of, details, votes_text
from toolbridge.presentation.values import counted
from toolbridge.records import limits
from toolbridge.records.signatures import shown_as
from toolbridge.records.text import clip, compact_json, excerpt, well_formed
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
    ENDINGS=ENDINGS,
    KEY_STATES=KEY_STATES,
    KINDS=KINDS,
    changes=changes,
    details=details,
    event_words=event_words,
    form_fields=form_fields,
    if_voted_for=if_voted_for,
    limits=limits,
    shown_as=shown_as,
    Spend=Spend,
)
templates.filters.update(
    clip=clip,
    any_of=any_of,
    contradiction=contradiction,
    decision_noun=decision_noun,
    decision_sentence=decision_sentence,
    edit_seen=edit_seen,
    votes_text=votes_text,
    excerpt=excerpt,
    tokens=formats.tokens,
    compact_json=compact_json,
    ascii_json=json.dumps,
    exact_json=exact_json,
    exact=formats.exact,
    prose=formats.prose,
    span=formats.span,
    remaining=formats.remaining,
    moment=formats.moment,
    money=formats.money,
    cost=formats.cost,
    counted=counted,
    segment=formats.segment,
)


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    person = request.state.person
    can_sign_out = request.app.state.site.access.has_session(request)
    html = templates.get_template(template).render(person=person, can_sign_out=can_sign_out, **values)
    return HTMLResponse(html, status)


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
