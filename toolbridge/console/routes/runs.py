"""One run: its page, the stream that keeps it live, what the model was given at a step, and its files."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from toolbridge.client.reading.events import event_page
from toolbridge.client.reading.model_request import model_request_at
from toolbridge.console.site import Here, RunId
from toolbridge.console.views.rendering import page, templates
from toolbridge.errors import ToolbridgeError
from toolbridge.files.decoding import type_for_browsers
from toolbridge.records.events import Event
from toolbridge.records.files import PLAIN_IMAGES
from toolbridge.records.turns import ModelRequest
from toolbridge.store.files import load_file

router = APIRouter()
Step = Annotated[int, Path(ge=1)]


class Narrator:
    """Draws a run's events, which it must be shown in order: later ones name a call only by its ID."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._tools: dict[str | None, str] = {}

    def draw(self, event: Event) -> str:
        self._tools |= {call.id: call.name for call in event.calls or ()}
        tool = self._tools.get(event.call_id, "The call")
        return (
            templates.get_template("event.html").render(event=event, tool=tool, run_id=self._run_id).strip()
        )


@router.get("/runs/{id:path}", include_in_schema=False)
async def run_page(
    site: Here, request: Request, id: RunId, before: Annotated[int | None, Query(ge=1)] = None
) -> Response:
    seen = await site.reader.snapshot(id)
    status, events = await site.reader.status(seen), []
    if "x-live" not in request.headers:  # the script wants the status; events reach it by the stream
        events = await site.reader.of_run(seen, ("story", before), partial(event_page, before=before))
    last = events[-1].seq or 0 if events else -1
    return page(
        request,
        "run.html",
        run=status,
        story=list(map(Narrator(id).draw, events)),
        first=events[0].seq if events else 0,
        last=last,
        latest_turn=next((event.seq for event in reversed(events) if event.kind == "turn"), last + 1),
        before=before,
        link=site.client.link(id),
    )


@router.get("/stories/{id:path}", include_in_schema=False)
async def child_story(site: Here, id: RunId) -> dict[str, object]:
    """A child's latest events, for its parent's page."""
    seen = await site.reader.snapshot(id)
    events = await site.reader.of_run(seen, ("story", None), event_page)
    return {
        "events": list(map(Narrator(id).draw, events)),
        "first": events[0].seq if events else 0,
        "ended": seen.ended,
    }


@router.get("/live/{id:path}", response_class=EventSourceResponse, include_in_schema=False)
async def live(
    site: Here, request: Request, id: RunId, start: int = 0, after: int = -1
) -> AsyncIterable[ServerSentEvent]:
    """The events from `start` to `after` are not sent. They tell the narrator the names of the open calls."""
    narrator = Narrator(id)
    try:
        async for event in _until(site.stopping, site.client.run(id).events(start)):
            html = narrator.draw(event)
            if event.seq is not None and event.seq <= after:
                continue
            if site.access.identify(request) is None:  # revoked or signed out since the stream began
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
async def get_step(site: Here, step: Step, id: RunId) -> ModelRequest:
    """The instructions, tools and messages that the model was given at a step."""
    return await model_request_at(site.client.temporal, site.client.run(id).id, step)


@router.get("/steps/{step}/{id:path}", include_in_schema=False)
async def step_page(site: Here, request: Request, step: Step, id: RunId) -> Response:
    return page(request, "step.html", id=id, step=step, given=await get_step(site, step, id))


@router.get("/api/files/{digest}", response_class=Response)
async def get_file(site: Here, digest: Annotated[str, Path(pattern="^[0-9a-f]{64}$")]) -> Response:
    """The bytes of a file that an event or a request refers to."""
    if (data := await load_file(site.store(), digest)) is None:
        raise HTTPException(404, "This file is not in the store. It may have expired.")
    media_type = type_for_browsers(data)
    # Any other file can hold scripts, so it is saved and not shown. The link gives its name.
    saved = {} if media_type in PLAIN_IMAGES else {"Content-Disposition": "attachment"}
    return Response(
        data, media_type=media_type, headers={"Cross-Origin-Resource-Policy": "same-origin", **saved}
    )
