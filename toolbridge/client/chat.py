"""A run that answers one message after another, and a handle on one of its messages."""

import math
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.errors import MessageRefused, NoSuchRun, RunFailed, ToolbridgeError
from toolbridge.files.file import File
from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.decisions import Verdict
from toolbridge.records.events import Event
from toolbridge.records.handoffs import StaffAct
from toolbridge.records.runs import About, ChatMessage, QueueLoad, Receipt, Result, Start
from toolbridge.settings import Settings
from toolbridge.temporal.finding import if_found
from toolbridge.workflows.run.workflow import AgentRun

from . import sending, starting, takeover
from .availability import explained, through_outages
from .ownership import Ownership
from .reading import history_tail
from .reading.events import live_events, recorded_events
from .reading.execution import Execution
from .reading.status import progress_of
from .reading.watch import Snapshot, snapshot, warning_of_stalls, watch
from .run import Run, with_calls
from .search import listing


class Posted:
    """Made by `Chat.post`."""

    def __init__(self, temporal: Client, chat: Run, say: ChatMessage, ownership: Ownership) -> None:
        self.id = say.id
        self._temporal, self._chat, self._digest = temporal, chat, say.digest
        self._ownership = ownership

    async def result(self) -> Result:
        """Wait for the reply. Raises `RunFailed` if the message failed, or the chat ended first."""
        with explained(self._temporal, self._chat.id):
            reply = await through_outages(self._temporal, self._reply)
        if reply.failure:
            raise RunFailed(reply.failure, reply)
        return reply

    async def events(self) -> AsyncIterator[Event]:
        """This message's events from their beginning, live until its `answer` or the chat's end."""
        with explained(self._temporal, self._chat.id):
            # Asked first: a message that has no answer afterwards cannot have begun before this.
            under_way = (await progress_of(await snapshot(self._temporal, self._chat.id))).asked_at
            _, receipt = await self._receipt(lambda _: True)
            start = under_way if receipt.first_event is None else receipt.first_event
            begun = False
            async for event in live_events(self._temporal, self._chat.id, start, follow=True):
                begun |= event.message_id == self.id
                of_staff = begun and event.kind in ("staff", "takeover")  # they answer all that wait
                if event.message_id == self.id or of_staff or event.kind in ("stalled", "ended"):
                    yield event.model_copy(update={"note": None}) if event.note else event
                    if event.kind == "answer":
                        return

    async def _receipt(self, ready: Callable[[Receipt], bool]) -> tuple[Execution, Receipt]:
        with warning_of_stalls(self._temporal, self._chat.id, "Chat"):
            async for seen in watch(self._temporal, self._chat.id):
                await self._ownership.require(seen)  # another sender may have started the chat first
                seen.execution.patience = math.inf
                receipt = await seen.execution.ask(AgentRun.receipt, self.id) if seen.changed else None
                if receipt and receipt.refusal:
                    raise ToolbridgeError(receipt.refusal)
                if receipt and receipt.digest != self._digest:
                    raise ToolbridgeError(
                        f"The message ID {self.id!r} was already used, for another message."
                    )
                if receipt and ready(receipt):
                    return seen.execution, receipt
        await self._chat.result()  # raises if that is why the message has no reply
        raise ToolbridgeError(f"The chat {self._chat.id!r} is closed. Start another, with a new ID.")

    async def _reply(self) -> Result:
        latest, receipt = await self._receipt(lambda receipt: receipt.first_event is not None)
        if (execution := latest.sibling(receipt.run_id) or latest) is not latest:
            await execution.take_events_from(latest)
        events: list[Event] = []
        with if_found():
            async for event in execution.events(receipt.first_event or 0):
                if event.result and event.seq == receipt.last_event:
                    return with_calls(event.result, events)
                events.append(event)
        raise ToolbridgeError(
            f"The message {self.id!r} was answered, but Temporal no longer retains the reply."
        )


class Chat(Run):
    """The first message starts it."""

    def __init__(
        self,
        temporal: Client,
        id: str,
        queue: str,
        start: Start,
        *,
        check_context: bool,
        settings: Settings | None = None,
    ) -> None:
        super().__init__(temporal, id, settings)
        self._queue, self._start = queue, start
        self._context_digest = digest(start.context) if check_context else None
        self._ownership = Ownership(start if check_context else None)

    async def post(
        self,
        text: str,
        *,
        id: str | None = None,
        files: Sequence[File] | None = None,
        interrupt: bool = False,
    ) -> Posted:
        """Hand a message over, and return at once. An `id` that is sent again is answered once.

        With `interrupt`, the messages before it stop: nothing new starts, and open approvals are withdrawn.
        Raises `ToolbridgeError` if the chat is closed or its queue is full.
        """
        say = await self.submit(text, id, files=files, interrupt=interrupt)
        return Posted(self._temporal, self, say, self._ownership)

    async def send(
        self,
        text: str,
        *,
        id: str | None = None,
        files: Sequence[File] | None = None,
        interrupt: bool = False,
    ) -> Result:
        """`post`, and wait for the reply."""
        return await (await self.post(text, id=id, files=files, interrupt=interrupt)).result()

    async def submit(
        self,
        text: str,
        id: str | None = None,
        *,
        files: Sequence[File] | None = None,
        interrupt: bool = False,
        replaces: str | None = None,
        origin: str | None = None,
    ) -> ChatMessage:
        context = await self._context() if files else {}
        text, refs = await starting.message_with(
            self._temporal, self._settings, self.id, context, text, files
        )
        expected = {"agent": self._start.agent, "context_digest": self._context_digest}
        say = starting.checked(
            ChatMessage,
            id=id or uuid.uuid4().hex[:16],
            text=text,
            files=refs,
            interrupt=interrupt or None,
            replaces=replaces,
            origin=origin,
            **expected,
        )
        with explained(self._temporal, self.id):
            await self._hand_over(say, is_new=not id)
        return say

    async def _context(self) -> dict[str, Any]:
        """A handle on a chat that exists need not repeat it."""
        with suppress(NoSuchRun):
            async with self._reached():
                memo = (await snapshot(self._temporal, self.id)).description.raw_info.memo
                about = await listing.memo(self._temporal, memo, names.ABOUT_MEMO, About)
                return (about and about.context) or {}
        return self._start.context

    async def _hand_over(self, say: ChatMessage, *, is_new: bool) -> None:
        try:
            seen = await snapshot(self._temporal, self.id)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            # A large message is sent by itself, since many senders may be starting the chat at once.
            first = say if len(say.to_json()) <= sending.SMALL_BYTES else None
            if await starting.start(self._temporal, self._queue, self.id, self._start, first) and first:
                return
            seen = await snapshot(self._temporal, self.id)
        await self._ownership.require(seen)
        if await sending.send(seen, names.SAY, say, partial(_would_take, say, is_new=is_new)):
            return
        if is_new or not await _has(await snapshot(self._temporal, self.id), say):
            await self.result()  # raises if it failed or was cancelled
            raise MessageRefused(f"The chat {self.id!r} is closed. Start another, with a new ID.")

    async def history(self) -> list[dict[str, str]]:
        """What the user and the agent have said, in the form that `Client.chat` takes."""
        said: list[dict[str, str]] = []
        async with self._reached():
            async for event in recorded_events(await snapshot(self._temporal, self.id), 0):
                if event.kind == "seeded":
                    said.append({"role": event.role, "content": event.text})
                elif event.kind == "message" or (event.kind in ("turn", "staff") and event.text):
                    said.append(
                        {"role": "user" if event.kind == "message" else "assistant", "content": event.text}
                    )
                elif event.kind == "answer" and event.result.stopped == "blocked" and not event.result.steps:
                    del said[-1:]  # a guard kept it from the model, and a new chat must not get it either
        return said

    async def take_over(
        self, *, by: str, groups: Sequence[str] | None = None, instead_of: str | None = None
    ) -> Verdict:
        """Stop the agent, and wait until it has stopped. If someone has the chat, name them in `instead_of`.

        The verdict is `counted`, not `settled`, if a call must first be resolved or decided by a person.
        You vouch for `by` and `groups`, so take them from your own sign-on.
        """
        act = takeover.act_of("take_over", by=by, groups=groups, instead_of=instead_of)
        async with self._reached():
            verdict = await takeover.send(await snapshot(self._temporal, self.id), act, self._settings)
            return await takeover.once_stopped(self._temporal, self.id, act.by, verdict)

    async def say(
        self, text: str, *, by: str, files: Sequence[File] | None = None, id: str | None = None
    ) -> Verdict:
        """Speak to the user, as the person who has the chat. It answers every message that waits."""
        context = await self._context() if files else {}
        text, refs = await starting.message_with(
            self._temporal, self._settings, self.id, context, text, files
        )
        return await self._act(takeover.act_of("say", by=by, text=text, files=refs, message_id=id))

    async def release(self, *, by: str, note: str | None = None, to_inbox: bool = False) -> Verdict:
        """Hand the chat back to its agent or, with `to_inbox`, to other staff. `note` is not for the user."""
        note = note.strip() or None if isinstance(note, str) else note
        return await self._act(takeover.act_of("release", by=by, note=note, to_inbox=to_inbox or None))

    async def _act(self, act: StaffAct) -> Verdict:
        async with self._reached():
            return await takeover.send(await snapshot(self._temporal, self.id), act, self._settings)

    async def close(self) -> None:
        """End the chat, once the messages that it has are answered."""
        with suppress(NoSuchRun):  # never started, or closed already
            async with self._reached():
                await self.handle.signal(names.CLOSE)


async def _would_take(say: ChatMessage, seen: Snapshot, *, is_new: bool) -> bool:
    """Judged as the chat will judge it, but with no worker's help, so that a refusal costs it nothing."""
    memo, unread = seen.description.raw_info.memo, await history_tail.unread(seen)
    load = await listing.memo(seen.temporal, memo, names.QUEUE_MEMO, QueueLoad) or QueueLoad()
    load.closing |= unread.closing
    if any((sent.id, sent.digest) == (say.id, say.digest) for sent in unread.messages):
        return False
    if unread.cancelled_by and (is_new or not await _has(seen, say)):
        raise RunFailed("The run was cancelled.", Result(), cancelled=True)
    if (refusal := load.plus(unread.messages).refusal(say)) and (is_new or not await _has(seen, say)):
        raise MessageRefused(refusal)
    return not refusal


async def _has(seen: Snapshot, say: ChatMessage) -> bool:
    """A message that is sent again gets its reply, even from a chat that takes no more."""
    receipt = await seen.execution.ask(AgentRun.receipt, say.id)
    return receipt is not None and not receipt.refusal
