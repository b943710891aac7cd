"""The JSON API. The pages act through it too, so a bot can do all that a person can."""

import logging
from datetime import date
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from toolbridge.client.chat import Chat
from toolbridge.errors import NoSuchRun, ToolbridgeError
from toolbridge.records import limits
from toolbridge.records.base import Arguments
from toolbridge.records.decisions import Name, Request, Verdict
from toolbridge.records.events import Event
from toolbridge.records.runs import RunState, SpendRow, Status, Summary

from .access import Reviewer
from .context import Here, Site
from .editing import Change, edited

logger = logging.getLogger(__name__)

Limit = Annotated[int, Query(ge=1, le=500)]
Offset = Annotated[int, Query(ge=0, le=1_000_000)]
Note = Annotated[str, Field(max_length=limits.NOTE_CHARS)]


class Body(BaseModel):
    # A misspelt `args` must not approve the values that it was meant to replace, nor `by` seem to be taken.
    model_config = ConfigDict(extra="forbid")


class Problem(BaseModel):
    message: str


class OnRun(Body):
    workflow_id: str


class OnRequest(OnRun):
    request_id: Name


class Approve(OnRequest):
    action: Literal["approve"]
    args: Arguments | None = Field(None, description="The whole arguments, to run in place of the model's.")


class Deny(OnRequest):
    action: Literal["deny"]
    reason: Note | None = Field(None, description="The model reads it.")


class Resolve(OnRequest):
    action: Literal["resolve"]
    happened: StrictBool = Field(description="If false, the call runs again.")
    result: Note | None = Field(None, description="What the model is told, if it happened.")


class Edit(OnRequest):
    original: str
    """The request's arguments as JSON text, which a browser cannot round."""
    changes: list[Change]


class NewRun(Body):
    agent: str
    prompt: str
    id: str | None = None
    context: dict[str, Any] = Field(default_factory=dict)
    chat: StrictBool = Field(False, description="Stay open for further messages.")


class NewMessage(OnRun):
    text: str
    id: Name | None = Field(None, description="A message whose ID is sent again is answered once.")


# The guard checks tokens; `HTTPBearer` is here to describe them in OpenAPI.
router = APIRouter(
    prefix="/api",
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={
        "4XX": {"model": Problem},
        503: {"model": Problem, "description": "Temporal does not answer, or a run cannot be read"},
    },
)


@router.get("/requests")
async def list_requests(site: Here, limit: Limit = 50, offset: Offset = 0) -> list[Request]:
    """Open requests across runs: calls in doubt, then the soonest to expire. It can lag by a second."""
    return await site.client.pending(limit=limit, offset=offset)


@router.post(
    "/decisions",
    responses={
        202: {"model": Verdict, "description": "Recorded; no worker has judged it yet"},
        409: {"model": Problem, "description": "Refused; the message says why, or who got there first"},
    },
)
async def decide(
    site: Here,
    who: Reviewer,
    response: Response,
    body: Annotated[Approve | Deny | Resolve, Field(discriminator="action")],
) -> Verdict:
    """Decide a request, in the name of the token's holder."""
    run = site.client.run(body.workflow_id)
    match body:
        case Approve():
            verdict = await run.approve(body.request_id, by=who.name, args=body.args)
        case Deny():
            verdict = await run.deny(body.request_id, by=who.name, reason=body.reason)
        case Resolve():
            verdict = await run.resolve(
                body.request_id, by=who.name, happened=body.happened, result=body.result
            )
    if verdict.status == "unconfirmed":
        response.status_code = 202
    return verdict


@router.post("/edits", include_in_schema=False)
async def edit(site: Here, who: Reviewer, response: Response, body: Edit) -> Verdict:
    args = edited(body.original, body.changes)
    approval = Approve(action="approve", workflow_id=body.workflow_id, request_id=body.request_id, args=args)
    return await decide(site, who, response, approval)


@router.get("/runs")
async def list_runs(
    site: Here, agent: str | None = None, state: RunState | None = None, limit: Limit = 50, offset: Offset = 0
) -> list[Summary]:
    """Open runs, then the most recently ended."""
    return await site.client.runs(agent=agent, state=state, limit=limit, offset=offset)


@router.post("/runs", status_code=201)
async def start_run(site: Here, who: Reviewer, body: NewRun) -> Summary:
    """Start a run or a chat, without waiting for its answer."""
    if body.chat:
        chat = site.client.chat(body.agent, id=body.id, context=body.context)
        try:
            await site.summary(chat.id)
        except NoSuchRun:
            await chat.submit(body.prompt, "opening")
        else:
            raise ToolbridgeError(f"The run {chat.id!r} exists. A new chat needs a new ID.")
        id = chat.id
    else:
        id = (await site.client.start(body.agent, body.prompt, id=body.id, context=body.context)).id
    logger.info("%s started %r", who.name, id)
    return await site.summary(id)


# An ID can hold slashes, so it always comes last in a path.
@router.get("/runs/{id:path}")
async def get_run(site: Here, id: str) -> Status:
    """A run as it is now, with its open requests."""
    return await site.client.run(id).status()


@router.get("/events/{id:path}", response_model_exclude_unset=True)
async def list_events(site: Here, id: str, start: Offset = 0) -> list[Event]:
    """A run's story so far, from the event whose `seq` is `start`. An `answer` event holds a result."""
    return [event async for event in site.client.run(id).events(start, follow=False)]


@router.post("/messages", status_code=204)
async def send_message(site: Here, who: Reviewer, body: NewMessage) -> None:
    """Send a chat its next message. The reply appears in its events."""
    await (await _open_chat(site, body.workflow_id)).submit(body.text, body.id)


@router.post("/closures", status_code=204)
async def close_chat(site: Here, who: Reviewer, body: OnRun) -> None:
    """End a chat, once the messages that it has are answered."""
    await (await _open_chat(site, body.workflow_id)).close()


@router.post("/cancellations", status_code=204)
async def cancel_run(site: Here, who: Reviewer, body: OnRun) -> None:
    """Start nothing new. An effect in flight is waited for; a call in doubt must still be resolved."""
    await site.client.run(body.workflow_id).cancel()
    logger.info("%s cancelled %r", who.name, body.workflow_id)


@router.get("/costs")
async def list_costs(site: Here, since: date | None = None) -> list[SpendRow]:
    """Totals by UTC day, agent and model. `priced` leaves out the turns counted in `unpriced_turns`."""
    return await site.client.costs(since=since)


async def _open_chat(site: Site, id: str) -> Chat:
    run = await site.summary(id)
    if not run.chat or run.closed_at:
        raise HTTPException(409, "This chat is closed." if run.chat else "This run is not a chat.")
    return site.client.chat(run.agent, id=id)
