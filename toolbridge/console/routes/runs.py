"""One run: its page, the stream that keeps it live, what the model was given at a step, and its files."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Path, Query, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from toolbridge.client.reading.events import event_page
from toolbridge.client.reading.model_request import model_request_at
from toolbridge.client.reading.watch import Snapshot
from toolbridge.console.site import Here, RunId, Site
from toolbridge.console.views.rendering import page, templates
from toolbridge.errors import ToolbridgeError
from toolbridge.files.decoding import type_for_browsers
from toolbridge.records import names
from toolbridge.records.decisions import Request as OpenRequest
from toolbridge.records.events import Event, LiveEvent
from toolbridge.records.files import PLAIN_IMAGES
from toolbridge.records.status import Status
from toolbridge.records.turns import ModelRequest

router = APIRouter()
Step = Annotated[int, Path(ge=1)]
View = Literal["timeline", "support"]


class Narrator:
    """Draws a run's events, which it must be shown in order: later ones name a call only by its ID."""

    def __init__(self, run_id: str, view: View = "timeline") -> None:
        self._run_id, self._template = run_id, "said.html" if view == "support" else "event.html"
        self._tools: dict[str | None, str] = {}

    def draw(self, event: Event) -> str:
        self._tools |= {call.id: call.name for call in event.calls or ()}
        tool = self._tools.get(event.call_id, "The call")
        return (
            templates.get_template(self._template).render(event=event, tool=tool, run_id=self._run_id).strip()
        )


@router.get("/runs/{id:path}", include_in_schema=False)
async def run_page(
    site: Here, request: Request, id: RunId, before: Annotated[int | None, Query(ge=1)] = None
) -> Response:
    seen = await site.reader.snapshot(id)
    status, events = await site.reader.status(seen), []
    if "x-live" not in request.headers:  # the script wants the status; events reach it by the stream
        events = await site.reader.of_run(seen, ("events", before), partial(event_page, before=before))
    last = events[-1].seq or 0 if events else -1
    return page(
        request,
        "run.html",
        run=status,
        cards=await _cards(site, status),
        events=list(map(Narrator(id).draw, events)),
        first=events[0].seq if events else 0,
        last=last,
        latest_turn=next((event.seq for event in reversed(events) if event.kind == "turn"), last + 1),
        before=before,
        doing=_doing(seen),
        unserved=[] if seen.ended else await site.reader.unserved_queues(),
        link=site.client.link(id),
    )


async def _cards(site: Site, run: Status) -> list[tuple[OpenRequest, Status]]:
    """A sub-agent's request is shown with what waits in its own run, which is where it will be judged."""
    cards = [(request, run) for request in run.requests if request.workflow_id == run.id]
    for id in dict.fromkeys(request.workflow_id for request in run.requests if request.workflow_id != run.id):
        child = await site.reader.status(await site.reader.snapshot(id))
        around = run.model_copy(update={"backlog": child.backlog})
        cards += [(request, around) for request in child.requests if request.workflow_id == id]
    return cards


def _doing(seen: Snapshot) -> list[str]:
    tools = dict.fromkeys(name for name in seen.under_way if not name.startswith("toolbridge."))
    return ["Asking the model…"] * (names.MODEL in seen.under_way) + [f"Running {tool}…" for tool in tools]


@router.get("/nested/{id:path}", include_in_schema=False)
async def nested_events(site: Here, id: RunId, start: int = 0) -> dict[str, object]:
    """A sub-agent's events from `start`, and what it is doing now, for its parent's page.

    The page polls for these, since a browser has too few connections to give each sub-agent a stream.
    """
    seen, narrator = await site.reader.snapshot(id), Narrator(id)
    events = await site.reader.of_run(seen, ("events", None), event_page)
    drawn = {event.seq or 0: narrator.draw(event) for event in events}
    text = await seen.live_text()
    writing = text and LiveEvent(kind="text", at=datetime.now(UTC), step=text.step, text=text.text)
    html = templates.get_template("nested.html").render(
        id=id,
        left_out=min(drawn, default=0) - start,
        events=[html for seq, html in drawn.items() if seq >= start],
        writing=writing and narrator.draw(writing),
        doing=_doing(seen),
    )
    return {"html": html, "next": max(drawn, default=start - 1) + 1, "ended": seen.ended}


@router.get("/live/{id:path}", response_class=EventSourceResponse, include_in_schema=False)
async def live(
    site: Here, request: Request, id: RunId, start: int = 0, after: int = -1, view: View = "timeline"
) -> AsyncIterable[ServerSentEvent]:
    """The events from `start` to `after` are not sent. They tell the narrator the names of the open calls."""
    narrator = Narrator(id, view)
    try:
        async for event in _until(site.stopping, site.client.run(id).events(start)):
            html = narrator.draw(event)
            if event.seq is not None and event.seq <= after:
                continue
            # They may have been revoked, signed out or taken off the tenant since the stream began.
            if not ((person := site.access.identify(request)) and person.reach.has_run(id)):
                return
            yield ServerSentEvent(data={"kind": event.kind, "seq": event.seq, "html": html})
    except ToolbridgeError:
        return  # the browser connects again, and the page's next refresh says what is wrong
    if not site.stopping.is_set():
        yield ServerSentEvent(event="end", data="")


async def _until(stopping: asyncio.Event, events: AsyncIterator[Event]) -> AsyncIterator[Event]:
    """A run can be silent for a day, and an open stream must not hold up a shutdown."""
    stopped = asyncio.create_task(stopping.wait())
    following = asyncio.ensure_future(anext(events, None))
    try:
        while True:
            await asyncio.wait([stopped, following], return_when=asyncio.FIRST_COMPLETED)
            if stopped.done() or (event := following.result()) is None:
                return
            yield event
            following = asyncio.ensure_future(anext(events, None))
    finally:
        stopped.cancel()
        following.cancel()


@router.get("/api/steps/{step}/{id:path}", response_model_exclude={"more"})
async def get_step(site: Here, step: Step, id: RunId, event: int | None = None) -> ModelRequest:
    """The instructions, tools and messages that the model was given at a step.

    For a request that failed or was stopped, `event` is the `seq` of its `retry` event.
    """
    return await model_request_at(site.client.temporal, site.client.run(id).id, step, event)


@router.get("/steps/{step}/{id:path}", include_in_schema=False)
async def step_page(
    site: Here, request: Request, step: Step, id: RunId, event: int | None = None
) -> Response:
    return page(
        request, "step.html", id=id, step=step, event=event, given=await get_step(site, step, id, event)
    )


@router.get("/api/files/{digest}", response_class=Response)
async def get_file(site: Here, digest: Annotated[str, Path(pattern="^[0-9a-f]{64}$")]) -> Response:
    """The bytes of a file that an event or a request refers to."""
    if (data := await site.file(digest)) is None:
        raise HTTPException(404, "This file is not in the store. It may have expired.")
    media_type = type_for_browsers(data)
    # Any other file can hold scripts, so it is saved and not shown. The link gives its name.
    saved = {} if media_type in PLAIN_IMAGES else {"Content-Disposition": "attachment"}
    return Response(
        data, media_type=media_type, headers={"Cross-Origin-Resource-Policy": "same-origin", **saved}
    )
