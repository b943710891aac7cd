"""The one route. Of all that a browser sends, only its latest message reaches the agent."""

import base64
import logging
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any

from ag_ui import core
from fastapi import APIRouter, Depends, HTTPException
from fastapi.sse import EventSourceResponse, ServerSentEvent

from toolbridge.client.chat import Chat, Posted
from toolbridge.client.client import Client
from toolbridge.errors import MessageRefused, NoSuchRun, RunFailed, ToolbridgeError, Unreachable
from toolbridge.files.file import File
from toolbridge.records.base import digest
from toolbridge.records.runs import IDLE_TIMEOUT

from .translating import FAILURES, ShownTools, Translator

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Turn:
    chat: Chat
    given: core.RunAgentInput
    posted: Posted | ToolbridgeError | None
    """`None` if the browser has no message, and asks for the thread so far."""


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
    router = APIRouter()

    async def begin(
        given: core.RunAgentInput,
        whose: Annotated[Mapping[str, Any], Depends(context)],
        agents: Annotated[Client, Depends(client if callable(client) else lambda: client)],
    ) -> _Turn:
        """Before the stream, so that a refusal has a status."""
        if not (isinstance(whose, Mapping) and whose):  # all customers would share their threads
            raise TypeError("The router's `context` must return a mapping that names the customer.")
        # The context is part of the ID, so no thread's name leads to another customer's chat.
        id = f"{agent[:40]}-{digest(agent, dict(whose), given.thread_id)[:32]}"
        chat = agents.chat(agent, id=id, context=whose, idle_timeout=idle_timeout)
        try:
            return _Turn(chat, given, await _post(chat, given))
        except Unreachable as error:
            logger.warning("A message was not taken: %s", error)
            raise HTTPException(503, FAILURES["unavailable"]) from None
        except (MessageRefused, RunFailed) as refusal:
            return _Turn(chat, given, refusal)
        except ToolbridgeError as error:
            raise HTTPException(422, str(error)) from None

    @router.post("", response_class=EventSourceResponse)
    async def converse(turn: Annotated[_Turn, Depends(begin)]) -> AsyncIterable[ServerSentEvent]:
        """Answer the latest user message, as a stream of AG-UI events."""
        async for event in _run(turn, tools):
            yield ServerSentEvent(raw_data=event.model_dump_json(by_alias=True))

    return router


def _through_latest_message(given: core.RunAgentInput) -> list[core.Message]:
    """What follows it is part of a reply, from a stream that was cut."""
    asked = [place for place, message in enumerate(given.messages) if message.role == "user"]
    return given.messages[: max(asked, default=-1) + 1]


async def _post(chat: Chat, given: core.RunAgentInput) -> Posted | None:
    message = next(reversed(_through_latest_message(given)), None)
    if not isinstance(message, core.UserMessage):
        return None
    parts = [core.TextPart(text=message.content)] if isinstance(message.content, str) else message.content
    text = "\n".join(part.text for part in parts if isinstance(part, core.TextPart))
    files = [_file_of(part.source) for part in parts if not isinstance(part, core.TextPart)]
    interrupt = isinstance(given.forwarded_props, dict) and given.forwarded_props.get("interrupt") is True
    return await chat.post(text, id=message.id, files=files, interrupt=interrupt)


def _file_of(source: object) -> File:
    if not isinstance(source, core.DataSource):
        raise ToolbridgeError("Send a file's bytes. No URL is fetched.")
    try:
        return File(base64.b64decode(source.value))
    except ValueError:
        raise ToolbridgeError("A file's bytes must be in base64.") from None


async def _run(turn: _Turn, tools: ShownTools) -> AsyncIterator[core.BaseEvent]:
    given = turn.given
    translator = Translator(_through_latest_message(given), tools)
    yield core.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id)
    try:
        if isinstance(turn.posted, ToolbridgeError):
            raise turn.posted
        async for event in _reply(turn.posted, translator) if turn.posted else _thread(turn.chat, translator):
            yield event
    except ToolbridgeError as error:  # its words are for operators
        logger.warning("The chat %r gave no reply: %s", turn.chat.id, error)
        translator.failure = "unavailable" if isinstance(error, Unreachable) else "not_taken"
    for event in translator.ending(given):
        yield event


async def _reply(posted: Posted, translator: Translator) -> AsyncIterator[core.BaseEvent]:
    yield translator.snapshot()
    async for event in posted.events():
        for translated in translator.translate(event):
            yield translated


async def _thread(chat: Chat, translator: Translator) -> AsyncIterator[core.BaseEvent]:
    """For a page that was loaded again: all that was said, then the rest of any reply under way."""
    start = 0
    try:
        async for event in chat.events(follow=False):
            if event.seq is not None:
                start = event.seq + 1
                list(translator.translate(event))
    except NoSuchRun:
        return
    yield translator.snapshot()
    if translator.answering:
        async for event in chat.events(start):
            for translated in translator.translate(event):
                yield translated
            if not translator.answering:
                return
