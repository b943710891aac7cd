"""The JSON API. The pages act through it too, so a bot can do all that a person can."""

import logging
from bisect import bisect_right
from datetime import date
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.security import HTTPBearer
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, StrictBool

from toolbridge.client.availability import explained
from toolbridge.client.chat import Chat
from toolbridge.client.reading.status import receipt_of
from toolbridge.client.search.inbox import position
from toolbridge.client.search.listing import Found
from toolbridge.client.starting import checked, message_with
from toolbridge.console.auth.access import Reviewer
from toolbridge.console.forms.filters import WantedRequests, WantedRuns
from toolbridge.console.site import Here, RunId, Site
from toolbridge.errors import Incomplete, NoSuchRun, ToolbridgeError
from toolbridge.files.file import File
from toolbridge.records import limits
from toolbridge.records.decisions import Request
from toolbridge.records.events import Event
from toolbridge.records.people import Name
from toolbridge.records.runs import ChatMessage, RunPriority
from toolbridge.records.status import Status, Summary
from toolbridge.records.text import public
from toolbridge.records.usage import SpendRow
from toolbridge.reviewers.accounts import Person

logger = logging.getLogger(__name__)

T = TypeVar("T")
Limit = Annotated[int, Query(ge=1, le=500)]
Offset = Annotated[int, Query(ge=0, le=1_000_000)]
_OPENING = "opening"
Note = Annotated[str, Field(max_length=limits.NOTE_CHARS)]


class Body(BaseModel):
    # A misspelt `args` must not approve the values that it was meant to replace, nor `by` seem to be taken.
    model_config = ConfigDict(extra="forbid")


class Problem(BaseModel):
    message: str


class OnRun(Body):
    workflow_id: str


class Cancellation(OnRun):
    reason: Note | None = None


class Upload(Body):
    data: Base64Bytes = Field(description="The file, of any type.")
    name: str = ""

    def as_file(self) -> File:
        return File(self.data, name=self.name)


class NewRun(Body):
    agent: str
    prompt: str
    id: str | None = None
    context: dict[str, Any] = Field(default_factory=dict)
    priority: RunPriority = Field(default="live", description="A batch run yields to live ones.")
    chat: StrictBool = Field(False, description="Stay open for further messages.")
    files: list[Upload] = Field(default_factory=list)


class NewMessage(OnRun):
    text: str
    id: Name | None = Field(None, description="A message whose ID is sent again is answered once.")
    interrupt: StrictBool = Field(
        False, description="Stop the messages before it, and withdraw their approvals."
    )
    files: list[Upload] = Field(default_factory=list)


# `Gatekeeper` checks tokens. `HTTPBearer` is here only to describe them in OpenAPI.
router = APIRouter(
    prefix="/api",
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={
        "4XX": {"model": Problem},
        503: {"model": Problem, "description": "Temporal does not answer, or a run cannot be read"},
    },
)


@router.get("/requests")
async def list_requests(
    site: Here,
    response: Response,
    wanted: WantedRequests,
    after: str = "",
    limit: Limit = 50,
    offset: Offset = 0,
) -> list[Request]:
    """Open requests across runs: calls in doubt, then the soonest to expire. It can lag by a few seconds.

    The header `Toolbridge-Total` counts all that fit. `Toolbridge-Next` is the `after` of the next page.
    """
    found, unreadable = await site.reader.inbox(wanted)
    if unreadable:
        raise Incomplete(unreadable, found)
    rest = found[bisect_right(found, after, key=position) + offset :]
    response.headers["Toolbridge-Total"] = str(len(found))
    if len(rest) > limit:
        response.headers["Toolbridge-Next"] = position(rest[limit - 1])
    return rest[:limit]


@router.get("/runs")
async def list_runs(
    site: Here, response: Response, wanted: WantedRuns, limit: Limit = 50, offset: Offset = 0
) -> list[Summary]:
    """Open runs, then the most recently ended. `Toolbridge-Caveat` says where a search could not look."""
    return with_caveat(response, await site.reader.runs(wanted, limit, offset))


def with_caveat(response: Response, found: Found[T]) -> list[T]:
    if found.caveat:
        response.headers["Toolbridge-Caveat"] = " ".join(
            found.caveat.encode("ascii", "replace").decode().split()
        )
    return found


@router.post("/runs", status_code=201)
async def start_run(site: Here, who: Reviewer, body: NewRun) -> Summary:
    """Start a run or a chat, without waiting for its answer."""
    return await begin(site, who, body, may_repeat=False)


async def begin(site: Site, who: Person, new: NewRun, *, may_repeat: bool) -> Summary:
    """With `may_repeat`, a chat that began in just this way is no error: a form was sent twice."""
    files = [upload.as_file() for upload in new.files]
    if new.chat:
        chat = site.client.chat(new.agent, id=new.id, context=new.context, by=who.name, priority=new.priority)
        try:
            known = await site.reader.summary(chat.id)
        except NoSuchRun:
            await chat.post(new.prompt, id=_OPENING, files=files)
        else:
            alike = may_repeat and (known.agent, known.context) == (new.agent, public(new.context))
            if not (alike and await _has_same(site, chat.id, _OPENING, new.prompt, files)):
                raise ToolbridgeError(f"The run {chat.id!r} exists. A new chat needs a new ID.")
        id = chat.id
    else:
        run = await site.client.start(
            new.agent,
            new.prompt,
            id=new.id,
            context=new.context,
            by=who.name,
            priority=new.priority,
            files=files,
        )
        id = run.id
    logger.info("%s started %r", who.name, id)
    return await site.reader.summary(id)


async def _has_same(site: Site, chat: str, id: str, text: str, files: list[File]) -> bool | None:
    """Whether the chat's message with this ID has this very text and files. `None` if it has no such ID."""
    seen = await site.reader.snapshot(chat)
    with explained(site.client.temporal, chat):
        known = await receipt_of(seen, id)
    if known is None:
        return None
    context = (await site.reader.summary(chat)).context or {}
    text, refs = await message_with(site.client.temporal, site.client.settings, seen.id, context, text, files)
    return checked(ChatMessage, id=id, text=text, files=refs).digest == known.digest


@router.get("/runs/{id:path}")
async def get_run(site: Here, id: RunId) -> Status:
    """A run as it is now, with its open requests and what it has been sent and not yet acted on."""
    return await site.reader.status(await site.reader.snapshot(id))


@router.get("/events/{id:path}", response_model_exclude_unset=True)
async def list_events(site: Here, id: RunId, start: Offset = 0) -> list[Event]:
    """A run's events so far, from the one whose `seq` is `start`. An `answer` event holds a result."""
    return [event async for event in site.client.run(id).events(start, follow=False)]


@router.post("/messages", status_code=204)
async def send_message(site: Here, who: Reviewer, body: NewMessage) -> None:
    """Send a chat its next message. The reply appears in its events."""
    chat = await _open_chat(site, body.workflow_id)
    backlog = (await get_run(site, chat.id)).backlog
    if backlog.closing or backlog.cancelled_by:
        raise HTTPException(409, "This chat is ending, and takes no more messages.")
    if len(backlog.messages) >= limits.QUEUED_MESSAGES:
        raise HTTPException(409, f"The limit of {limits.QUEUED_MESSAGES} queued messages is reached.")
    files = [upload.as_file() for upload in body.files]
    if body.id and await _has_same(site, chat.id, body.id, body.text, files) is False:
        raise HTTPException(409, f"The message ID {body.id!r} was already used, for another message.")
    await chat.post(body.text, id=body.id, files=files, interrupt=body.interrupt)


@router.post("/closures", status_code=204)
async def close_chat(site: Here, who: Reviewer, body: OnRun) -> None:
    """End a chat, once the messages that it has are answered."""
    await (await _open_chat(site, body.workflow_id)).close()


@router.post("/cancellations", status_code=204)
async def cancel_run(site: Here, who: Reviewer, body: Cancellation) -> None:
    """Start nothing new. An effect in flight is waited for; a call in doubt must still be resolved."""
    await site.client.run(body.workflow_id).cancel(by=who.name, reason=body.reason)
    logger.info("%s cancelled %r", who.name, body.workflow_id)


@router.get("/costs")
async def list_costs(
    site: Here, response: Response, since: date | None = None, until: date | None = None
) -> list[SpendRow]:
    """Totals by UTC day, agent and model. `priced` leaves out the turns counted in `unpriced_turns`.

    The header `Toolbridge-Partial-Runs` counts the runs that may have spent more than the totals say.
    """
    rows = await site.reader.costs(since, until)
    response.headers["Toolbridge-Partial-Runs"] = str(rows.partial_runs)
    return rows


async def _open_chat(site: Site, id: str) -> Chat:
    run = await site.reader.summary(id)
    if not run.chat or run.closed_at:
        raise HTTPException(409, "This chat is closed." if run.chat else "This run is not a chat.")
    return site.client.chat(run.agent, id=id)
