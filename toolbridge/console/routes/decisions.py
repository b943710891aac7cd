"""The API for deciding: decisions, an edit's two steps, completions, and what has come of them."""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import Field, StrictBool
from pydantic.json_schema import SkipJsonSchema

from toolbridge.client import decisions
from toolbridge.client.availability import explained
from toolbridge.client.follow_up import follow_up, follow_up_cancellation
from toolbridge.client.reading.watch import Snapshot
from toolbridge.console.auth.access import Completer, Reviewer
from toolbridge.console.forms.edit import Change, edited
from toolbridge.console.forms.validation import require_fit
from toolbridge.console.site import Here, RunId, Site
from toolbridge.console.views.rendering import templates
from toolbridge.errors import DecisionRefused, ToolbridgeError
from toolbridge.presentation.decisions import changes_since_asked, if_approved
from toolbridge.records.base import Arguments
from toolbridge.records.callbacks import Wait
from toolbridge.records.decisions import Request, Verdict
from toolbridge.records.people import Name
from toolbridge.records.status import FollowUp, Preview
from toolbridge.reviewers.accounts import Person
from toolbridge.reviewers.revoking import publish_revocations
from toolbridge.workflows.run.workflow import AgentRun

from . import api
from .api import Note, OnRun, Problem

router = APIRouter(prefix="/api", dependencies=api.router.dependencies, responses=api.router.responses)

_VERDICT_SECONDS = 45  # within what a browser or a proxy waits


class OnRequest(OnRun):
    request_id: Name


class Deciding(OnRequest):
    read: SkipJsonSchema[list[str] | None] = None
    """From our own pages: the changes since the request opened that the person was shown."""


class Approve(Deciding):
    action: Literal["approve"]
    args: Arguments | None = Field(None, description="The whole arguments, to run in place of the model's.")
    seen: Name | None = Field(
        None, description="From the preview of `args`. If that has changed, it is refused."
    )
    shown: SkipJsonSchema[Name | None] = None  # from our own pages


class Deny(Deciding):
    action: Literal["deny"]
    reason: Note | None = Field(None, description="The model reads it.")


class Resolve(Deciding):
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


class FormEdit(Deciding):
    original: str
    """The request's arguments as JSON text, which a browser cannot round."""
    changes: list[Change]
    seen: Name | None = None
    shown: Name | None = None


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
        by=who.name, groups=who.groups, **body.model_dump(exclude={"workflow_id", "shown", "read"})
    )
    with explained(temporal, id):
        seen = await decisions.run_that_asked(temporal, id, decision.request_id)
        if body.read is not None:
            await _require_read(site, seen, decision.request_id, body.read)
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


async def _require_read(site: Site, seen: Snapshot, request_id: str, read: list[str]) -> None:
    """A dialog is refreshed only every few seconds, so a message or a vote can come just before the click."""
    request, run = await site.reader.as_it_is_now(seen.id, request_id)
    if request and any(change.id not in read for change in changes_since_asked(request, run)):
        raise DecisionRefused("Nothing was sent, since something changed a moment ago. Read it first.")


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
        seen = await decisions.run_that_waits(seen, completion.call_id)
        if who.role != "webhook":
            await _require_may_decide(site, who, seen, completion.call_id)
        verdict = await decisions.complete(seen, completion, _VERDICT_SECONDS)
    if verdict.status == "unconfirmed":
        response.status_code = 202
    return verdict


async def _require_may_decide(site: Site, who: Person, seen: Snapshot, call_id: str) -> None:
    run = await site.reader.status(seen)
    awaited: list[Wait | Request] = [*run.waits, *run.requests]
    call = next((each for each in awaited if (each.workflow_id, each.call_id) == (seen.id, call_id)), None)
    if (
        why := who.why_not(call)
        if call
        else "This call is not waiting: it has ended, or has yet to begin to wait."
    ):
        raise DecisionRefused(why)


@router.get("/outcomes/{id:path}")
async def get_outcome(site: Here, id: RunId, decision: str | None = None) -> FollowUp:
    """What has come of the decision with this `id`, and of its call; with none, of cancelling the run."""
    read = partial(follow_up, decision_id=decision) if decision else follow_up_cancellation
    return await site.reader.of_run(await site.reader.snapshot(id), ("outcome", decision), read)


@router.get("/settlements", include_in_schema=False)
async def get_settlement(site: Here, workflow_id: str, request_id: str) -> Problem:
    """Why a request whose dialog is open is no longer on the page."""
    how = await site.reader.of_run(
        await site.reader.snapshot(workflow_id),
        ("settled", request_id),
        lambda seen: seen.execution.ask(AgentRun.settled, request_id),
    )
    return Problem(message=f"Too late. {how or 'This request is no longer open.'}")


@router.post("/edits/preview", include_in_schema=False)
async def preview_edit(site: Here, who: Reviewer, body: FormEdit) -> dict[str, str]:
    args = edited(body.original, body.changes)
    request, run = await site.reader.as_it_is_now(body.workflow_id, body.request_id)
    if request and request.args_schema:
        require_fit(args, request.args_schema, [tuple(change.path) for change in body.changes])
    preview = await site.client.run(run.id).preview(body.request_id, args=args)
    if request is None or preview.args == request.args:
        raise ToolbridgeError("These are the same values. To run the call as it is, use Approve.")
    if barred := preview.why_not(who.name, who.groups):
        raise DecisionRefused(barred)
    html = templates.get_template("preview.html").render(request=request, preview=preview)
    then = if_approved(0, preview.quorum, paused=preview.paused)
    return {"seen": preview.seen, "html": html, "then": then}


@router.post("/edits", include_in_schema=False)
async def edit(site: Here, who: Reviewer, response: Response, body: FormEdit) -> Verdict:
    about = body.model_dump(exclude={"original", "changes"})
    return await decide(
        site, who, response, Approve(action="approve", args=edited(body.original, body.changes), **about)
    )
