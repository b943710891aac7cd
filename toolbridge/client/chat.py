"""A run that answers one message after another."""

import uuid
from collections.abc import Sequence

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.files.file import File
from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.runs import Result, Say, Start
from toolbridge.settings import Settings

from . import starting, story
from .posted import Posted
from .rpc import explained
from .run import Run
from .watch import snapshot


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
        by: str | None = None,
        settings: Settings | None = None,
    ) -> None:
        super().__init__(temporal, id, settings)
        self._queue, self._start, self._by = queue, start, by
        self._context_digest = digest(start.context) if check_context else None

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
        """
        return Posted(self._temporal, self, await self.submit(text, id, files=files, interrupt=interrupt))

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
    ) -> Say:
        text, refs = await starting.message_with(self._temporal, self._settings, text, files)
        expected = {"agent": self._start.agent, "context_digest": self._context_digest}
        say = starting.checked(
            Say,
            id=id or uuid.uuid4().hex[:16],
            text=text,
            files=refs,
            interrupt=interrupt or None,
            **expected,
        )
        with explained(self._temporal, self.id):
            await starting.start(self._temporal, self._queue, self.id, self._start, say, by=self._by)
        return say

    async def history(self) -> list[dict[str, str]]:
        """What the user and the agent have said, in the form that `Client.chat` takes."""
        said: list[dict[str, str]] = []
        with explained(self._temporal, self.id):
            async for event in story.recorded(await snapshot(self._temporal, self.id), 0):
                if event.kind == "seeded":
                    said.append({"role": event.role, "content": event.text})
                elif event.kind == "message" or (event.kind == "turn" and event.text):
                    said.append(
                        {"role": "user" if event.kind == "message" else "assistant", "content": event.text}
                    )
                elif event.kind == "answer" and event.result.stopped == "blocked" and not event.result.steps:
                    del said[-1:]  # a guard kept it from the model, and a new chat must not get it either
        return said

    async def close(self) -> None:
        """End the chat, once the messages that it has are answered."""
        with explained(self._temporal):
            try:
                await self.handle.signal(names.CLOSE)
            except RPCError as error:
                if error.status is not RPCStatusCode.NOT_FOUND:  # never started, or closed already
                    raise
