"""What a browser's request asks for. Of all that it sends, only its latest message reaches the agent."""

import base64
import hashlib
from dataclasses import dataclass

from ag_ui import core

from toolbridge.client.availability import explained
from toolbridge.client.chat import Chat, Posted
from toolbridge.client.client import Client
from toolbridge.client.ownership import Ownership
from toolbridge.client.reading.status import receipt_of
from toolbridge.client.reading.watch import Snapshot, snapshot
from toolbridge.client.search.listing import memo
from toolbridge.client.starting import FILES_ONLY
from toolbridge.errors import NoSuchRun, ToolbridgeError
from toolbridge.files.file import File
from toolbridge.records import limits, names
from toolbridge.records.base import digest
from toolbridge.records.handoffs import Holding
from toolbridge.records.runs import Receipt, message_digest
from toolbridge.records.text import excerpt
from toolbridge.records.turns import UNREAD

from .thread import Thread
from .translating import Asked


@dataclass(frozen=True)
class Wanted:
    """With neither `posted` nor `resent`, it is the thread so far."""

    posted: Posted | None = None
    resent: str | None = None
    """The ID of a message that the chat has already."""
    thread: Thread | None = None
    """Set if the browser may hold something else than the chat does, and so needs a snapshot."""
    refusal: ToolbridgeError | None = None
    follow: bool = False
    """The stream is to stay open for as long as staff have the chat."""


def through_latest_message(given: core.RunAgentInput) -> list[core.Message]:
    """What follows it is part of a reply, from a stream that was cut."""
    asked = [place for place, message in enumerate(given.messages) if message.role == "user"]
    return given.messages[: max(asked, default=-1) + 1]


def asks_for_suggestions(given: core.RunAgentInput) -> bool:
    """CopilotKit asks by forcing a tool of the browser's, in a message that no customer wrote."""
    return _prop(given, "toolChoice") not in (None, "auto", "none")


async def take(client: Client, chat: Chat, given: core.RunAgentInput) -> Wanted:
    """Post the latest message, unless the chat has it and no other answer is wanted."""
    latest = next(reversed(through_latest_message(given)), None)
    if (follow := _prop(given, "follow") is True) or not isinstance(latest, core.UserMessage):
        return Wanted(thread=await Thread.of(chat), follow=follow)
    sent, origin = _Sent.of(latest), digest(given.run_id)[:16]

    async def post(id: str, *, interrupt: bool, replaces: str | None = None) -> Posted:
        say = await chat.submit(
            sent.text, id, files=sent.files, interrupt=interrupt, replaces=replaces, origin=origin
        )
        return Posted(client.temporal, chat, say, Ownership())  # the ID is made from the context

    seen, receipt = await _look_up(client, chat, latest.id)
    closed = bool(seen and seen.ended)
    thread = await Thread.of(chat) if receipt else Thread([], [])
    version = next((asked for asked in reversed(thread.asked) if asked.shown_id == latest.id), None)
    if version is None:
        posted = await post(latest.id, interrupt=_prop(given, "interrupt") is True)
        return Wanted(posted=posted, thread=await Thread.of(chat) if await _had_staff(seen) else None)
    if version.id != latest.id:
        _, receipt = await _look_up(client, chat, version.id)
    under_way, has_part_of_reply = version.id in thread.unanswered, given.messages[-1] is not latest
    same_run = receipt is None or receipt.origin in (None, origin)
    if sent.is_copy_of(version, receipt) and (under_way or has_part_of_reply or same_run or closed):
        return Wanted(resent=version.id, thread=thread)
    again = await post(
        digest(latest.id, version.id, sent.digest)[:32], interrupt=under_way, replaces=latest.id
    )
    return Wanted(posted=again, thread=await Thread.of(chat))


async def _look_up(client: Client, chat: Chat, message_id: str) -> tuple[Snapshot | None, Receipt | None]:
    try:
        with explained(client.temporal, chat.id):
            seen = await snapshot(client.temporal, chat.id)
            return seen, await receipt_of(seen, message_id)
    except NoSuchRun:
        return None, None


async def _had_staff(seen: Snapshot | None) -> bool:
    if seen is None:
        return False
    holding = await memo(seen.temporal, seen.description.raw_info.memo, names.HOLDING_MEMO, Holding)
    return bool(holding and holding.had_staff)


def _prop(given: core.RunAgentInput, name: str) -> object:
    return given.forwarded_props.get(name) if isinstance(given.forwarded_props, dict) else None


@dataclass(frozen=True)
class _Sent:
    text: str
    files: list[File]

    @classmethod
    def of(cls, message: core.UserMessage) -> "_Sent":
        parts = [core.TextPart(text=message.content)] if isinstance(message.content, str) else message.content
        text = "\n".join(part.text for part in parts if isinstance(part, core.TextPart))
        files = [
            _file_of(part.source, part.metadata) for part in parts if not isinstance(part, core.TextPart)
        ]
        return cls(FILES_ONLY if files and not text.strip() else text, files)

    @property
    def _file_digests(self) -> list[str]:
        return [hashlib.sha256(file.data).hexdigest() for file in self.files]

    @property
    def digest(self) -> str:
        return message_digest(self.text, self._file_digests)

    def is_copy_of(self, asked: Asked, receipt: Receipt | None) -> bool:
        """After a reload the browser has the words as a snapshot gave them: guarded, or cut short."""
        shown = (asked.text, excerpt(asked.text.strip(), limits.QUEUED_CHARS_SHOWN), UNREAD)
        as_shown = self.text in shown and self._file_digests == [file.digest for file in asked.files]
        return as_shown or (receipt is not None and receipt.digest == self.digest)


def _file_of(source: object, metadata: object) -> File:
    if not isinstance(source, core.DataSource):
        raise ToolbridgeError("Send a file's bytes. No URL is fetched.")
    name = metadata.get("filename") if isinstance(metadata, dict) else None
    try:
        return File(base64.b64decode(source.value), name=name if isinstance(name, str) else "")
    except ValueError:
        raise ToolbridgeError("A file's bytes must be in base64.") from None
