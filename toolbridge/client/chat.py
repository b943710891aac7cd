"""A run that answers one message after another."""

import math
import uuid

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.errors import RunFailed, ToolbridgeError
from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.events import Event
from toolbridge.records.runs import Receipt, Result, Say, Start
from toolbridge.workflows.run import AgentRun

from . import starting
from .execution import Execution
from .rpc import explained
from .run import Run, with_calls
from .watch import warning_of_stalls, watch


class Chat(Run):
    """The first message starts it."""

    def __init__(
        self, temporal: Client, id: str, queue: str, start: Start, *, by: str | None, check_context: bool
    ) -> None:
        super().__init__(temporal, id)
        self._queue, self._start, self._by = queue, start, by
        self._context_digest = digest(start.context) if check_context else None

    async def send(self, text: str, *, id: str | None = None) -> Result:
        """Wait for the reply. A message `id` that is sent again is answered once, with the same reply."""
        say = await self.submit(text, id)
        with explained(self._temporal, self.id), warning_of_stalls(self._temporal, self.id, "Chat"):
            async for seen in watch(self._temporal, self.id):
                seen.execution.patience = math.inf
                receipt = await seen.execution.ask(AgentRun.receipt, say.id) if seen.changed else None
                if receipt and (reply := await self._reply(seen.execution, say, receipt)):
                    if reply.failure:
                        raise RunFailed(reply.failure, reply)
                    return reply
        await self.result()  # raises if that is why the message has no reply
        raise ToolbridgeError(f"The chat {self.id!r} is closed. Start another, with a new ID.")

    async def submit(self, text: str, id: str | None = None) -> Say:
        """Hand a message over without waiting for its reply."""
        expected = {"agent": self._start.agent, "context_digest": self._context_digest}
        say = starting.checked(Say, id=id or uuid.uuid4().hex[:16], text=text, **expected)
        with explained(self._temporal, self.id):
            await starting.start(self._temporal, self._queue, self.id, self._start, say, by=self._by)
        return say

    async def _reply(self, execution: Execution, say: Say, receipt: Receipt) -> Result | None:
        if receipt.refusal:
            raise ToolbridgeError(receipt.refusal)
        if receipt.digest != say.digest:
            raise ToolbridgeError(f"The message ID {say.id!r} was already used, for another message.")
        if receipt.first_event is None:
            return None
        events: list[Event] = []
        try:
            async for event in (execution.sibling(receipt.run_id) or execution).events(receipt.first_event):
                if event.result and event.seq == receipt.last_event:
                    return with_calls(event.result, events)
                events.append(event)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
        raise ToolbridgeError(
            f"The message {say.id!r} was answered, but Temporal no longer retains the reply."
        )

    async def close(self) -> None:
        """End the chat, once the messages that it has are answered."""
        with explained(self._temporal):
            try:
                await self.handle.signal(names.CLOSE)
            except RPCError as error:
                if error.status is not RPCStatusCode.NOT_FOUND:  # never started, or closed already
                    raise
