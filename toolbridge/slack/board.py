"""Keeping the channels in step with the inbox. The store remembers each message, across restarts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from cachetools import TTLCache
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from toolbridge.client.availability import explained
from toolbridge.client.client import Client
from toolbridge.client.search.filters import RequestFilter
from toolbridge.client.search.listing import summary
from toolbridge.errors import Incomplete, NoSuchRun
from toolbridge.records.base import Record, digest
from toolbridge.records.decisions import Request
from toolbridge.records.pauses import Pause, is_held
from toolbridge.reviewers.reader import Reader
from toolbridge.store.objects import Store
from toolbridge.workflows.run.workflow import AgentRun

from .failures import FAILURES, cause_of, is_about_one_message
from .messages import Message, message_for
from .settings import SlackSettings

logger = logging.getLogger(__name__)
_POLL_SECONDS = 2
_RETRY_SECONDS = 15
_FINISH_SECONDS = 10


class Posted(Record):
    workflow_id: str
    request_id: str
    channel: str
    ts: str
    message: Message


class Board:
    def __init__(
        self, client: Client, reader: Reader, slack: AsyncWebClient, settings: SlackSettings
    ) -> None:
        self._temporal, self._reader, self._slack, self._settings = client.temporal, reader, slack, settings
        self._store = Store(client.settings.store, client.temporal.data_converter.payload_codec)
        self._folder = f"slack/{digest(client.temporal.namespace)[:12]}"
        self._posted: dict[str, Posted] = {}
        self._pauses: list[Pause] = []
        self._unsaved: set[str] = set()
        self._showing = asyncio.Lock()
        self._failing: TTLCache[str, bool] = TTLCache(maxsize=100_000, ttl=_RETRY_SECONDS)

    async def load(self) -> None:
        for name in await self._store.names(self._folder):
            if stored := await self._store.get(name):
                self._posted[name] = Posted.model_validate_json(stored)

    async def keep_up(self) -> None:
        while True:
            await self._attempt("the inbox", self._catch_up)
            await asyncio.sleep(_POLL_SECONDS)

    async def finish(self) -> None:
        """Post no more. A message that Slack has and the store lacks would be posted again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_FINISH_SECONDS):
                await self._showing.acquire()

    async def _catch_up(self) -> None:
        requests, unreadable = await self._reader.inbox(RequestFilter())
        requests = [*requests, *await self._chats_that_wait()]
        self._pauses = await self._reader.pauses()
        open_ids = {request.id for request in requests}
        for name, posted in list(self._posted.items()):
            if posted.request_id not in open_ids:
                await self._attempt(name, partial(self._close, name))
        for request in requests:
            for channel in self._settings.channels_for(request):
                name = f"{self._folder}/{request.id}-{digest(channel)[:8]}"
                async with self._showing:
                    if name not in self._failing:
                        await self._attempt(channel, partial(self._show, name, request, channel), name)
        await self._attempt("the store", self._save)
        if unreadable and "unreadable runs" not in self._failing:
            self._put_off("unreadable runs", Incomplete(unreadable, requests))

    async def _chats_that_wait(self) -> list[Request]:
        return [
            run.takeover.as_request(run.id, run.handed_to or run.agent, run.title, run.context)
            for run in await self._reader.handoffs()
            if run.takeover and run.takeover.state == "waiting"
        ]

    async def _attempt(
        self, what: str, work: Callable[[], Awaitable[None]], message: str | None = None
    ) -> None:
        """What fails is left for a while, and holds up nothing else. A `message` that Slack refuses is left
        by itself, so that the others still reach its channel.
        """
        if what not in self._failing:
            try:
                await work()
            except FAILURES as error:
                self._put_off(message if message and is_about_one_message(error) else what, error)

    def _put_off(self, what: str, error: Exception) -> None:
        self._failing[what] = True
        logger.error("Slack is behind on %s, and will try again: %s", what, cause_of(error))

    async def _show(self, name: str, request: Request, channel: str) -> None:
        message = message_for(request, str(self._settings.console_url), paused=is_held(request, self._pauses))
        if (posted := self._posted.get(name)) is None:
            sent = await self._slack.chat_postMessage(
                channel=channel, unfurl_links=False, unfurl_media=False, **message.as_arguments()
            )
            self._posted[name] = Posted(
                workflow_id=request.workflow_id,
                request_id=request.id,
                channel=sent["channel"],
                ts=sent["ts"],
                message=message,
            )
        elif posted.message != message:
            await self._update(posted, message)
        else:
            return
        self._unsaved.add(name)
        await self._attempt("the store", self._save)

    async def _close(self, name: str) -> None:
        posted = self._posted[name]
        if how := await self._how_it_ended(posted):
            await self._update(posted, posted.message.ended(how))
            await self._store.delete(name)
            self._unsaved.discard(name)
            del self._posted[name]

    async def _update(self, posted: Posted, message: Message) -> None:
        try:
            await self._slack.chat_update(channel=posted.channel, ts=posted.ts, **message.as_arguments())
        except SlackApiError as error:
            if cause_of(error) != "message_not_found":  # someone deleted it
                raise
        posted.message = message

    async def _how_it_ended(self, posted: Posted) -> str | None:
        """`None` if it is open, and the inbox only lags."""
        try:
            seen = await self._reader.snapshot(posted.workflow_id)
        except NoSuchRun:
            return "Its run is no longer in Temporal."
        seen.execution.patience = _POLL_SECONDS
        with explained(self._temporal, seen.id):
            # In this order, so that one which ends between the two questions is not missed.
            is_open = await seen.execution.ask(AgentRun.subject, posted.request_id) is not None
            takeover = (await summary(self._temporal, seen.description.raw_info)).takeover
            is_open |= takeover is not None and takeover.id == posted.request_id
            how = await seen.execution.ask(AgentRun.settled, posted.request_id)
        if how is None and seen.ended:
            return f"Nobody settled it, and its run is {(await self._reader.summary(seen.id)).state}."
        return None if is_open and how is None else how or "It is no longer open."

    async def _save(self) -> None:
        for name in list(self._unsaved):
            await self._store.put(name, self._posted[name].to_json())
            self._unsaved.discard(name)
