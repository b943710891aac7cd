"""A handle on one message to a chat."""

import math
from collections.abc import AsyncIterator, Callable

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.errors import RunFailed, ToolbridgeError
from toolbridge.records.events import Event
from toolbridge.records.runs import Receipt, Result, Say
from toolbridge.workflows.run import AgentRun

from . import story
from .execution import Execution
from .rpc import explained
from .run import Run, with_calls
from .status import progress_of
from .watch import snapshot, warning_of_stalls, watch


class Posted:
    """Made by `Chat.post`."""

    def __init__(self, temporal: Client, chat: Run, say: Say) -> None:
        self.id = say.id
        self._temporal, self._chat, self._digest = temporal, chat, say.digest

    async def result(self) -> Result:
        """Wait for the reply. Raises `RunFailed` if the message failed, or the chat ended first."""
        with explained(self._temporal, self._chat.id):
            execution, receipt = await self._receipt(lambda receipt: receipt.first_event is not None)
            reply = await self._reply(execution.sibling(receipt.run_id) or execution, receipt)
        if reply.failure:
            raise RunFailed(reply.failure, reply)
        return reply

    async def events(self) -> AsyncIterator[Event]:
        """This message's story from its beginning, live until its `answer` or the chat's end."""
        with explained(self._temporal, self._chat.id):
            # Asked first: a message that has no answer afterwards cannot have begun before this.
            under_way = (await progress_of(await snapshot(self._temporal, self._chat.id))).asked_at
            _, receipt = await self._receipt(lambda _: True)
            start = under_way if receipt.first_event is None else receipt.first_event
            async for event in story.live(self._temporal, self._chat.id, start, follow=True):
                if event.message_id == self.id or event.kind in ("stalled", "ended"):
                    yield event
                    if event.kind == "answer":
                        return

    async def _receipt(self, ready: Callable[[Receipt], bool]) -> tuple[Execution, Receipt]:
        with warning_of_stalls(self._temporal, self._chat.id, "Chat"):
            async for seen in watch(self._temporal, self._chat.id):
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

    async def _reply(self, execution: Execution, receipt: Receipt) -> Result:
        events: list[Event] = []
        try:
            async for event in execution.events(receipt.first_event or 0):
                if event.result and event.seq == receipt.last_event:
                    return with_calls(event.result, events)
                events.append(event)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
        raise ToolbridgeError(
            f"The message {self.id!r} was answered, but Temporal no longer retains the reply."
        )
