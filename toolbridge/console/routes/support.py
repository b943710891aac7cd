"""The support view: the chats that wait for a person, and talking to a customer in one."""

import logging
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, StrictBool

from toolbridge.client import takeover
from toolbridge.client.availability import explained
from toolbridge.client.reading.events import event_page
from toolbridge.client.starting import message_with
from toolbridge.console.auth.access import Reviewer
from toolbridge.console.site import Here, RunId, Site
from toolbridge.console.views.rendering import link, page
from toolbridge.errors import ToolbridgeError
from toolbridge.records.decisions import Verdict
from toolbridge.records.handoffs import StaffAct
from toolbridge.records.people import Name
from toolbridge.records.status import Summary

from . import api
from .lists import PageNumber
from .runs import Narrator

logger = logging.getLogger(__name__)
router = APIRouter(dependencies=api.router.dependencies, responses=api.router.responses)

CHATS_PER_PAGE = 50
_VERDICT_SECONDS = 45  # within what a browser or a proxy waits


class TakeOver(api.OnRun):
    instead_of: Name | None = Field(None, description="Who has the chat now, if anyone does.")


class Reply(api.OnRun):
    text: str
    id: Name | None = Field(None, description="A reply whose ID is sent again is said once.")
    files: list[api.Upload] = Field(default_factory=list)


class Release(api.OnRun):
    note: api.Note | None = Field(None, description="For the agent and for staff, and not for the customer.")
    to_inbox: StrictBool = Field(False, description="Give it to other staff, and not to the agent.")


@router.get("/api/handoffs")
async def list_handoffs(site: Here, limit: api.Limit = 50, offset: api.Offset = 0) -> list[Summary]:
    """The chats that wait for a person, the oldest first, and then those that a person has."""
    return (await site.reader.handoffs())[offset : offset + limit]


@router.post("/api/takeovers")
async def take_over(site: Here, who: Reviewer, body: TakeOver) -> Verdict:
    """Stop a chat's agent. You can reply once the run's `takeover.state` is `held`."""
    act = takeover.act_of("take_over", by=who.name, groups=who.groups or None, instead_of=body.instead_of)
    return await _send(site, body.workflow_id, act)


@router.post("/api/replies")
async def reply(site: Here, who: Reviewer, body: Reply) -> Verdict:
    """Speak to the customer, in a chat that you have."""
    client, run = site.client, await site.reader.summary(body.workflow_id)
    files = [upload.as_file() for upload in body.files]
    text, refs = await message_with(
        client.temporal, client.settings, run.id, run.context or {}, body.text, files
    )
    return await _send(
        site, run.id, takeover.act_of("say", by=who.name, text=text, files=refs, message_id=body.id)
    )


@router.post("/api/releases")
async def release(site: Here, who: Reviewer, body: Release) -> Verdict:
    """Hand a chat that you have back to its agent, or to the inbox."""
    act = takeover.act_of("release", by=who.name, note=body.note or None, to_inbox=body.to_inbox or None)
    return await _send(site, body.workflow_id, act)


async def _send(site: Site, id: str, act: StaffAct) -> Verdict:
    seen = await site.reader.snapshot(id)
    with explained(site.client.temporal, seen.id):
        verdict = await takeover.send(seen, act, site.client.settings, _VERDICT_SECONDS)
    logger.info("%s sent %s to %r", act.by, act.action, seen.id)
    return verdict


@router.get("/support", include_in_schema=False)
async def support_page(site: Here, request: Request, number: PageNumber = 1) -> Response:
    """A person's own chats are on every page, since a customer is waiting in each."""
    chats, name = await site.reader.handoffs(), request.state.person.name
    own = [run for run in chats if run.takeover and run.takeover.is_held_by(name)]
    others = [run for run in chats if run not in own]
    end = number * CHATS_PER_PAGE
    return page(
        request,
        "support.html",
        own=own,
        chats=others[end - CHATS_PER_PAGE : end],
        waiting=sum(not (run.takeover and run.takeover.holder) for run in others),
        number=number,
        previous=number > 1 and link(request, page=number - 1),
        next=len(others) > end and link(request, page=number + 1),
        unserved=await site.reader.unserved_queues(),
    )


@router.get("/support/{id:path}", include_in_schema=False)
async def conversation_page(
    site: Here, request: Request, id: RunId, before: Annotated[int | None, Query(ge=1)] = None
) -> Response:
    seen = await site.reader.snapshot(id)
    status, events = await site.reader.status(seen), []
    if not status.chat:
        raise ToolbridgeError("This run is not a chat, so it has no customer to talk to.")
    if "x-live" not in request.headers:  # the script wants the status; events reach it by the stream
        events = await site.reader.of_run(seen, ("events", before), partial(event_page, before=before))
    return page(
        request,
        "conversation.html",
        run=status,
        events=list(map(Narrator(id, "support").draw, events)),
        first=events[0].seq if events else 0,
        last=events[-1].seq or 0 if events else -1,
        before=before,
        unserved=[] if seen.ended else await site.reader.unserved_queues(),
    )
