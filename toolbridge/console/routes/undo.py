"""Undoing a call or a saga afterwards."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response

from toolbridge.client.availability import explained
from toolbridge.client.undoing import undoable_part, why_not
from toolbridge.console.auth.access import Reviewer
from toolbridge.console.site import Here, RunId
from toolbridge.console.views.rendering import page
from toolbridge.errors import NoSuchRun, ToolbridgeError, Unreachable
from toolbridge.records.people import Name
from toolbridge.records.undo import undo_run_id
from toolbridge.reviewers.revoking import publish_revocations

from . import api

router = APIRouter(dependencies=api.router.dependencies, responses=api.router.responses)


class UndoOrder(api.OnRun):
    call_id: Name
    reason: api.Note


@router.post("/api/undos", status_code=202)
async def undo(site: Here, who: Reviewer, body: UndoOrder) -> api.OnRun:
    """Take back a call or a whole saga. The answer names the run that does that."""
    await publish_revocations(site.client, site.access.reviewers)
    run = site.client.run(body.workflow_id)
    undoing = await run.undo(body.call_id, by=who.name, groups=who.groups, reason=body.reason)
    return api.OnRun(workflow_id=undoing.id)


@router.get("/undo/{id:path}", include_in_schema=False)
async def undo_page(site: Here, request: Request, id: RunId, call: str) -> Response:
    client, who, target, undoing = site.client, request.state.person, None, None
    try:
        with explained(client.temporal):
            target = await undoable_part(client.temporal, client.settings, id, call)
        barred = why_not(target, who.name, who.groups) if who.may_decide else "Only a reviewer can undo it."
    except Unreachable:
        raise
    except ToolbridgeError as error:
        barred = str(error)
    with suppress(NoSuchRun):
        undoing = await site.reader.summary(undo_run_id(id, call))
    return page(request, "undo.html", id=id, call_id=call, target=target, barred=barred, undoing=undoing)
