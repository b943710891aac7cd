"""The page that starts a run or a chat."""

import uuid
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from toolbridge.console.auth.access import Reviewer
from toolbridge.console.forms.edit import parse_object
from toolbridge.console.site import Here
from toolbridge.console.views.formats import segment
from toolbridge.console.views.rendering import page, wants_page
from toolbridge.errors import ToolbridgeError, Unreachable

from .api import NewRun, Upload, begin

router = APIRouter(include_in_schema=False)

_CONTEXT_FORM = "Write a name and its value on each line, such as customer=c-1."


class StartForm(BaseModel):
    agent: str = ""
    tenant: str = ""
    prompt: str = ""
    context: str = ""
    chat: bool = False
    files: list[UploadFile | str] = Field(default_factory=list)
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
            context=parse_context(form.context),
            id=form.id.strip(),
            chat=form.chat,
            files=[
                Upload.model_construct(data=await sent.read(), name=sent.filename)
                for sent in form.files
                if not isinstance(sent, str) and sent.filename  # a browser sends an empty field too
            ],
        )
        if tenant := form.tenant.strip():
            site = site.through(site.client.tenant(tenant))
        run = await begin(site, who, new, may_repeat=True)
    except ToolbridgeError as fault:
        if not wants_page(request):  # its script sent it, so the form still has its files
            raise
        agents = [] if isinstance(fault, Unreachable) else await site.known_agents()
        return page(request, "start.html", 400, form=form, agents=agents, fault=str(fault))
    return RedirectResponse(f"/runs/{segment(run.id)}", 303)


def parse_context(written: str) -> dict[str, Any]:
    """As on the command line: NAME=TEXT, or an object for values that are not text."""
    if written.lstrip().startswith("{"):
        return parse_object("Context", written, _CONTEXT_FORM)
    context: dict[str, Any] = {}
    for line in filter(str.strip, written.splitlines()):
        name, equals, value = map(str.strip, line.partition("="))
        if not (name and equals) or name in context:
            raise ToolbridgeError(f"Context: this cannot be read. {_CONTEXT_FORM} Give each name once.")
        context[name] = value
    return context
