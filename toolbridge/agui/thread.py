"""A thread as its chat has it. A browser may post only its newest message, so it is no source."""

import base64
from dataclasses import dataclass
from typing import Any, Self

from ag_ui import core

from toolbridge.client.chat import Chat
from toolbridge.client.client import Client
from toolbridge.client.starting import FILES_ONLY
from toolbridge.errors import NoSuchRun
from toolbridge.records.events import Event
from toolbridge.records.files import FileRef
from toolbridge.records.runs import ChatMessage
from toolbridge.store.files import load_file
from toolbridge.store.objects import Store

from .translating import STAFF_FILES, Asked, ShownTools, Translator

_FILE_BYTES = 20_000_000  # in one snapshot, the newest first


@dataclass(frozen=True)
class Thread:
    events: list[Event]
    queued: list[ChatMessage]

    @classmethod
    async def of(cls, chat: Chat) -> Self:
        try:
            queued = (await chat.status()).backlog.messages  # first, since any of them may begin meanwhile
            events = [event async for event in chat.events(follow=False) if event.seq is not None]
        except NoSuchRun:
            return cls([], [])
        begun = {event.message_id for event in events}
        return cls(events, [say for say in queued if say.id not in begun])

    @property
    def end(self) -> int:
        """The `seq` of the next event."""
        return (self.events[-1].seq or 0) + 1 if self.events else 0

    @property
    def asked(self) -> list[Asked]:
        begun = [Asked.of_event(event) for event in self.events if event.kind == "message"]
        return begun + [Asked.of_say(say) for say in self.queued]

    @property
    def unanswered(self) -> set[str]:
        if self.events and self.events[-1].kind == "ended":
            return set()
        answered = {event.message_id for event in self.events if event.kind == "answer"}
        return {asked.id for asked in self.asked} - answered

    def translated(self, tools: ShownTools, before: int | None = None, only: str | None = None) -> Translator:
        """Without the replies from the event `before` on, which a stream will bring. `only` names one."""
        translator = Translator(tools)
        for event in self.events:
            to_come = before is not None and (event.seq or 0) >= before and only in (None, event.message_id)
            if event.kind == "message" or not to_come:
                list(translator.translate(event))
        for say in self.queued:
            translator.note(Asked.of_say(say))
        return translator


async def snapshot(
    client: Client, chat: Chat, translator: Translator, browsers: list[core.Message]
) -> core.BaseEvent:
    """It replaces all that the browser has, so it keeps what only the browser knows, such as a greeting."""
    store = store_of(client, chat)
    own = {message.id: message for message in browsers if message.role == "user"}
    messages: list[core.Message] = []
    room = _FILE_BYTES
    for message in reversed(translator.messages):
        if isinstance(message, core.ActivityMessage) and message.activity_type == STAFF_FILES:
            content = await with_bytes(message.content, store if room > 0 else None)
            messages.append(message.model_copy(update={"content": content}))
            room -= sum(file["size"] for file in content["files"])
        elif not isinstance(message, Asked):
            messages.append(message)
        elif message.shown_id in own:
            messages.append(own[message.shown_id])
        else:
            messages.append(await _user_message(message, store if room > 0 else None))
            room -= sum(file.size for file in message.files)
    known = {message.id for message in messages}
    first = next((place for place, message in enumerate(browsers) if message.id in known), len(browsers))
    return core.MessagesSnapshotEvent(messages=[*browsers[:first], *reversed(messages)])


def store_of(client: Client, chat: Chat) -> Store | None:
    store = Store.if_set(client.settings.store, client.temporal.data_converter.payload_codec)
    return store and store.for_run(chat.id)


async def with_bytes(content: dict[str, Any], store: Store | None) -> dict[str, Any]:
    """The files that staff sent, each with its `data` unless that is gone."""
    files = []
    for file in content["files"]:
        data = await load_file(store, file["sha256"]) if store else None
        files.append(file if data is None else {**file, "data": base64.b64encode(data).decode()})
    return {"files": files}


async def _user_message(asked: Asked, store: Store | None) -> core.UserMessage:
    if not asked.files:
        return core.UserMessage(id=asked.shown_id, content=asked.text)
    words = [] if asked.text == FILES_ONLY else [core.TextPart(text=asked.text)]
    return core.UserMessage(
        id=asked.shown_id, content=[*words, *[await _part(f, store) for f in asked.files]]
    )


async def _part(file: FileRef, store: Store | None) -> core.TextPart | core.ImagePart | core.DocumentPart:
    if (data := await load_file(store, file.digest) if store else None) is None:
        return core.TextPart(text=f"[{file.name}]")
    kind = core.ImagePart if file.media_type.startswith("image/") else core.DocumentPart
    source = core.DataSource(value=base64.b64encode(data).decode(), mime_type=file.media_type)
    return kind(source=source, metadata={"filename": file.name})
