"""One run's page, and the stream that keeps it live."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator

from fastapi import APIRouter, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from toolbridge.errors import ToolbridgeError
from toolbridge.records.events import Event

from .context import Here
from .rendering import page, templates

router = APIRouter(include_in_schema=False)


class Narrator:
    """Draws a run's events, which it must be shown in order: later ones name a call only by its ID."""

    def __init__(self) -> None:
        self._tools: dict[str | None, str] = {}

    def draw(self, event: Event) -> str:
        self._tools |= {call.id: call.name for call in event.calls or ()}
        tool = self._tools.get(event.call_id, "The call")
        return templates.get_template("event.html").render(event=event, tool=tool).strip()


@router.get("/runs/{id:path}")
async def run_page(site: Here, request: Request, id: str) -> Response:
    run = site.client.run(id)

    async def story() -> list[Event]:
        if "x-live" in request.headers:  # the script wants the status; events reach it by the stream
            return []
        return [event async for event in run.events(follow=False) if event.seq is not None]

    # Together, since with no worker up each waits a few seconds for one.
    status, events = await asyncio.gather(run.status(), story())
    return page(
        request,
        "run.html",
        run=status,
        story=list(map(Narrator().draw, events)),
        last=events[-1].seq if events else -1,
        link=site.client.link(id),
    )


@router.get("/live/{id:path}", response_class=EventSourceResponse)
async def live(site: Here, request: Request, id: str, after: int = -1) -> AsyncIterable[ServerSentEvent]:
    narrator = Narrator()
    try:
        async for event in _until(site.stopping, site.client.run(id).events()):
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
