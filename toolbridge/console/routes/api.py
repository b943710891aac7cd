"""The JSON API. The pages act through it too, so a bot can do all that a person can."""

import logging
from bisect import bisect_right
from datetime import date
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.security import HTTPBearer
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, StrictBool
from pydantic.json_schema import SkipJsonSchema

from toolbridge.client import decisions
from toolbridge.client.availability import explained
from toolbridge.client.chat import Chat
from toolbridge.client.follow_up import follow_up, follow_up_cancellation
from toolbridge.client.reading.status import receipt_of
from toolbridge.client.search.inbox import position
from toolbridge.console.auth.access import Completer, Reviewer
from toolbridge.console.forms.filters import WantedRequests, WantedRuns
from toolbridge.console.site import Here, RunId, Site
from toolbridge.errors import Incomplete, NoSuchRun, ToolbridgeError
from toolbridge.files.file import File
from toolbridge.records import limits
from toolbridge.records.base import Arguments
from toolbridge.records.decisions import Request, Verdict
from toolbridge.records.events import Event
from toolbridge.records.people import Name
from toolbridge.records.runs import FollowUp, Preview, SpendRow, Status, Summary
from toolbridge.records.text import public
from toolbridge.reviewers.accounts import Person
from toolbridge.reviewers.revoking import publish_revocations

logger = logging.getLogger(__name__)

_VERDICT_SECONDS = 45  # within what a browser or a proxy waits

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
    seen: Name | None = Field(
        None, description="From the preview of `args`. If that has changed, it is refused."
    )
    shown: SkipJsonSchema[Name | None] = None  # from our own pages


class Deny(OnRequest):
    action: Literal["deny"]
    reason: Note | None = Field(None, description="The model reads it.")


class Resolve(OnRequest):
    action: Literal["resolve"]
    happened: StrictBool = Field(description="If false, the call runs again.")
    result: Note | None = Field(None, description="What the model is told, if it happened.")


class Complete(OnRun):
    call_id: Name
    result: Any = Field(None, description="Text or any JSON, for the model to read.")
    error: str | None = Field(None, description="In place of `result`: nothing happened, and this is why.")
    attempt: int | None = Field(None, description="The `ctx.attempt` that this is about.")


class Edited(OnRequest):
    args: Arguments = Field(description="The whole arguments.")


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
    chat: StrictBool = Field(False, description="Stay open for further messages.")
    files: list[Upload] = Field(default_factory=list)


class NewMessage(OnRun):
    text: str
    id: Name | None = Field(None, description="A message whose ID is sent again is answered once.")
    interrupt: StrictBool = Field(
        False, description="Stop the messages before it, and withdraw their approvals."
    )
    files: list[Upload] = Field(default_factory=list)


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


@router.post("/previews")
async def preview(site: Here, who: Reviewer, body: Edited) -> Preview:
    """What a request would say with other arguments, and its quorum. It changes nothing."""
    return await site.client.run(body.workflow_id).preview(body.request_id, args=body.args)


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
    """Decide a request, in the name and with the groups of the token's holder."""
    temporal, id = site.client.temporal, site.client.run(body.workflow_id).id
    await publish_revocations(site.client, site.access.reviewers)
    decision = decisions.decision_of(
        by=who.name, groups=who.groups, **body.model_dump(exclude={"workflow_id", "shown"})
    )
    with explained(temporal, id):
        seen = await decisions.run_that_asked(temporal, id, decision.request_id)
        verdict = await decisions.decide(
            seen,
            decision,
            site.client.settings,
            _VERDICT_SECONDS,
            body.shown if isinstance(body, Approve) else None,
        )
    if verdict.status == "unconfirmed":
        response.status_code = 202
    return verdict


@router.post(
    "/completions",
    responses={
        202: {"model": Verdict, "description": "Recorded; no worker has judged it yet"},
        409: {"model": Problem, "description": "It changed nothing; the message says why"},
    },
)
async def complete(site: Here, who: Completer, response: Response, body: Complete) -> Verdict:
    """End the wait of a call whose tool returned `Pending`. A webhook's token can do this and no more."""
    completion = decisions.completion_of(body.call_id, body.result, body.error, who.name, body.attempt)
    seen = await site.reader.snapshot(body.workflow_id)
    with explained(site.client.temporal, seen.id):
        verdict = await decisions.complete(seen, completion, _VERDICT_SECONDS)
    if verdict.status == "unconfirmed":
        response.status_code = 202
    return verdict


@router.get("/outcomes/{id:path}")
async def get_outcome(site: Here, id: RunId, decision: str | None = None) -> FollowUp:
    """What has come of the decision with this `id`, and of its call; with none, of cancelling the run."""
    read = partial(follow_up, decision_id=decision) if decision else follow_up_cancellation
    return await site.reader.of_run(await site.reader.snapshot(id), ("outcome", decision), read)


@router.get("/runs")
async def list_runs(site: Here, wanted: WantedRuns, limit: Limit = 50, offset: Offset = 0) -> list[Summary]:
    """Open runs, then the most recently ended."""
    return await site.reader.runs(wanted, limit, offset)


@router.post("/runs", status_code=201)
async def start_run(site: Here, who: Reviewer, body: NewRun) -> Summary:
    """Start a run or a chat, without waiting for its answer."""
    return await begin(site, who, body, may_repeat=False)


async def begin(site: Site, who: Person, new: NewRun, *, may_repeat: bool) -> Summary:
    """With `may_repeat`, a chat that began in just this way is no error: a form was sent twice."""
    files = [upload.as_file() for upload in new.files]
    if new.chat:
        chat = site.client.chat(new.agent, id=new.id, context=new.context, by=who.name)
        try:
            known = await site.reader.summary(chat.id)
        except NoSuchRun:
            await chat.post(new.prompt, id="opening", files=files)
        else:
            same = may_repeat and (known.agent, known.context) == (new.agent, public(new.context))
            opening = same and await receipt_of(await site.reader.snapshot(chat.id), "opening")
            if not (
                opening and opening.digest == (await chat.submit(new.prompt, "opening", files=files)).digest
            ):
                raise ToolbridgeError(f"The run {chat.id!r} exists. A new chat needs a new ID.")
        id = chat.id
    else:
        run = await site.client.start(
            new.agent, new.prompt, id=new.id, context=new.context, by=who.name, files=files
        )
        id = run.id
    logger.info("%s started %r", who.name, id)
    return await site.reader.summary(id)


@router.get("/runs/{id:path}")
async def get_run(site: Here, id: RunId) -> Status:
    """A run as it is now, with its open requests and what it has been sent and not yet acted on."""
    return await site.reader.status(await site.reader.snapshot(id))


@router.get("/events/{id:path}", response_model_exclude_unset=True)
async def list_events(site: Here, id: RunId, start: Offset = 0) -> list[Event]:
    """A run's events so far, from the event whose `seq` is `start`. An `answer` event holds a result."""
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
    await chat.post(body.text, id=body.id, files=files, interrupt=body.interrupt)


@router.post("/closures", status_code=204)
async def close_chat(site: Here, who: Reviewer, body: OnRun) -> None:
    """End a chat, once the messages that it has are answered."""
    await (await _open_chat(site, body.workflow_id)).close()


@router.post("/cancellations", status_code=204)
async def cancel_run(site: Here, who: Reviewer, body: OnRun) -> None:
    """Start nothing new. An effect in flight is waited for; a call in doubt must still be resolved."""
    await site.client.run(body.workflow_id).cancel(by=who.name)
    logger.info("%s cancelled %r", who.name, body.workflow_id)


@router.get("/costs")
async def list_costs(site: Here, response: Response, since: date | None = None) -> list[SpendRow]:
    """Totals by UTC day, agent and model. `priced` leaves out the turns counted in `unpriced_turns`.

    The header `Toolbridge-Partial-Runs` counts the runs that may have spent more than the totals say.
    """
    rows = await site.reader.costs(since)
    response.headers["Toolbridge-Partial-Runs"] = str(rows.partial_runs)
    return rows


async def _open_chat(site: Site, id: str) -> Chat:
    run = await site.reader.summary(id)
    if not run.chat or run.closed_at:
        raise HTTPException(409, "This chat is closed." if run.chat else "This run is not a chat.")
    return site.client.chat(run.agent, id=id)
