"""The one route. It streams what the request asks for."""

import logging
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from itertools import chain
from typing import Annotated, Any

from ag_ui import core
from fastapi import APIRouter, Depends, HTTPException
from fastapi.sse import EventSourceResponse, ServerSentEvent

from toolbridge.client.chat import Chat
from toolbridge.client.client import Client
from toolbridge.errors import MessageRefused, RunFailed, ToolbridgeError, Unreachable
from toolbridge.records.base import digest
from toolbridge.records.runs import IDLE_TIMEOUT

from .body_limit import LimitedRoute
from .requests import Wanted, asks_for_suggestions, take, through_latest_message
from .thread import Thread, snapshot, store_of, with_bytes
from .translating import FAILURES, STAFF_FILES, ShownTools, Translator

logger = logging.getLogger(__name__)


def chat_router(
    agent: str,
    *,
    client: Client | Callable[..., Any],
    context: Callable[..., Any],
    tools: ShownTools = "hidden",
    idle_timeout: timedelta = IDLE_TIMEOUT,
) -> APIRouter:
    """Include it with a prefix. `context` is a FastAPI dependency that says whose request this is.

    `client` is a `Client`, or a dependency that gives one.
    """
    if tools not in ("hidden", "names", "all"):
        raise ValueError(f"tools must be 'hidden', 'names' or 'all', not {tools!r}.")
    router = APIRouter(route_class=LimitedRoute)

    async def begin(
        given: core.RunAgentInput,
        whose: Annotated[Mapping[str, Any], Depends(context)],
        agents: Annotated[Client, Depends(client if callable(client) else lambda: client)],
    ) -> "_Stream":
        """Before the stream, so that a refusal has a status."""
        if not (isinstance(whose, Mapping) and whose):  # all customers would share their threads
            raise TypeError("The router's `context` must return a mapping that names the customer.")
        # The context is part of the ID, so no thread's name leads to another customer's chat.
        id = f"{agent[:40]}-{digest(agent, dict(whose), given.thread_id)[:32]}"
        chat = agents.chat(agent, id=id, context=whose, idle_timeout=idle_timeout)
        try:
            wanted = None if asks_for_suggestions(given) else await take(agents, chat, given)
        except Unreachable as error:
            logger.warning("A message was not taken: %s", error)
            raise HTTPException(503, FAILURES["unavailable"]) from None
        except (MessageRefused, RunFailed) as refusal:
            wanted = Wanted(refusal=refusal)
        except ToolbridgeError as error:
            raise HTTPException(422, str(error)) from None
        return _Stream(agents, chat, given, wanted, tools)

    @router.post("", response_class=EventSourceResponse)
    async def converse(stream: Annotated[_Stream, Depends(begin)]) -> AsyncIterable[ServerSentEvent]:
        """Answer the latest user message, as a stream of AG-UI events."""
        async for event in stream.events():
            yield ServerSentEvent(raw_data=event.model_dump_json(by_alias=True))

    return router


class _Stream:
    """The events of one AG-UI run."""

    def __init__(
        self, client: Client, chat: Chat, given: core.RunAgentInput, wanted: Wanted | None, tools: ShownTools
    ) -> None:
        """`wanted` is `None` if the request is not for the agent."""
        self._client, self._chat, self._given, self._wanted, self._tools = client, chat, given, wanted, tools
        self._translator = Translator(tools)
        self._only = (wanted.posted.id if wanted.posted else wanted.resent) if wanted else None
        """The message whose reply is streamed. A page that was loaded again gets every reply."""
        self._position = 0

    async def events(self) -> AsyncIterator[core.BaseEvent]:
        given = self._given
        yield core.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id)
        try:
            async for event in self._body(self._wanted) if self._wanted else self._sent([]):
                yield event
        # The error's text is for operators, so it is logged and not sent to the browser.
        except ToolbridgeError as error:
            logger.warning("The chat %r gave no reply: %s", self._chat.id, error)
            self._translator.failure = "unavailable" if isinstance(error, Unreachable) else "not_taken"
        async for event in self._sent(self._translator.ending(given)):
            yield event

    async def _body(self, wanted: Wanted) -> AsyncIterator[core.BaseEvent]:
        if wanted.refusal:
            raise wanted.refusal
        thread, awaited = wanted.thread, {self._only} if self._only else set()
        if thread and not self._only:
            self._translator, self._position = thread.translated(self._tools), thread.end
            awaited = set(thread.unanswered)
        elif thread:
            begun = (event.seq for event in thread.events if event.message_id == self._only)
            self._position = next(begun, thread.end) or 0
        if thread and thread.asked:
            yield await self._snapshot(thread)
        queued = {say.id for say in thread.queued} if thread and not self._only else set()
        if not (awaited or self._follows_staff):
            return
        async for event in wanted.posted.events() if wanted.posted else self._chat.events(self._position):
            if not wanted.posted and self._only not in (None, event.message_id) and event.kind != "ended":
                continue
            # The browser was given a queued message cut short, or a note in its place.
            renewal = [None] if event.kind == "message" and event.message_id in queued else []
            async for translated in self._sent(chain(self._translator.translate(event), renewal)):
                yield translated
            self._position = self._position if event.seq is None else event.seq + 1
            awaited = awaited - {event.message_id} if event.kind == "answer" else awaited
            if not (awaited or self._follows_staff):
                return
        self._translator.failure = "closed" if awaited else None

    @property
    def _follows_staff(self) -> bool:
        return bool(self._wanted and self._wanted.follow) and self._translator.with_staff

    async def _sent(self, translated: Iterable[core.BaseEvent | None]) -> AsyncIterator[core.BaseEvent]:
        for event in translated:
            if isinstance(event, core.ActivitySnapshotEvent) and event.activity_type == STAFF_FILES:
                event.content = await with_bytes(event.content, store_of(self._client, self._chat))
            if event:
                yield event
            else:
                # If this snapshot fails, the next run sends one.
                with suppress(Unreachable):
                    yield await self._snapshot(await Thread.of(self._chat))

    async def _snapshot(self, thread: Thread) -> core.BaseEvent:
        so_far = thread.translated(self._tools, self._position, self._only)
        return await snapshot(self._client, self._chat, so_far, through_latest_message(self._given))
