"""A chat's events as a customer's browser may have them."""

from collections.abc import Iterator
from typing import Literal

from ag_ui import core

from toolbridge.records.events import AnswerEvent, CallEvent, Event, TurnEvent

ShownTools = Literal["hidden", "names", "all"]

FAILURES = {
    "failed": "The assistant could not answer. Try again, in a new message.",
    "closed": "This conversation has ended. Start a new one.",
    "not_taken": "The message was not taken. If this conversation has ended, start a new one.",
    "unavailable": "The assistant cannot be reached. Send the message again; it is answered once.",
}

Events = Iterator[core.BaseEvent]


class Translator:
    """Keeps the list of messages that the browser has, since only a snapshot can take text back."""

    def __init__(self, messages: list[core.Message], tools: ShownTools) -> None:
        self._messages, self._tools = list(messages), tools
        self._writing: core.AssistantMessage | None = None
        self._reviews: set[str] = set()
        self._stopped: str | None = None
        self.answering = False
        self.failure: str | None = None

    def snapshot(self) -> core.MessagesSnapshotEvent:
        return core.MessagesSnapshotEvent(messages=self._messages)

    def translate(self, event: Event) -> Events:
        match event.kind:
            case "message":
                self.answering, self.failure = True, None
                if not any(message.id == event.message_id for message in self._messages):
                    self._messages.append(core.UserMessage(id=event.message_id or "", content=event.text))
            case "text" if self.answering:
                yield from self._write(_reply_id(event), event.text)
            case "retry":
                yield from self._take_back()
            case "turn":
                yield from self._write(_reply_id(event), event.text)
                yield from self._end_text()
                yield from self._calls(event)
            case "call" if self._tools != "hidden":
                yield self._result(event)
            case "request" | "settled":
                yield from self._review(event, event.request.id)
            case "answer":
                yield from self._answer(event)
            case "ended":
                self.failure = "closed" if self.answering else None
                self.answering = False

    def ending(self, given: core.RunAgentInput) -> Events:
        yield from self._take_back()
        if self.failure:
            yield core.RunErrorEvent(code=self.failure, message=FAILURES[self.failure])
        else:
            result = self._stopped and {"stopped": self._stopped}
            yield core.RunFinishedEvent(thread_id=given.thread_id, run_id=given.run_id, result=result)

    def _write(self, id: str, text: str) -> Events:
        """`text` is all of the turn so far."""
        if self._writing and not (self._writing.id == id and text.startswith(self._writing.content or "")):
            yield from self._take_back()
        if text and not self._writing:
            self._writing = core.AssistantMessage(id=id, content="")
            self._messages.append(self._writing)
            yield core.TextMessageStartEvent(message_id=id, role="assistant")
        if self._writing and (delta := text.removeprefix(self._writing.content or "")):
            self._writing.content = text
            yield core.TextMessageContentEvent(message_id=id, delta=delta)

    def _end_text(self) -> Events:
        if written := self._writing:
            self._writing = None
            yield core.TextMessageEndEvent(message_id=written.id)

    def _take_back(self) -> Events:
        """The turn was lost, and the next attempt will have other words."""
        if lost := self._writing:
            yield from self._end_text()
            self._messages.remove(lost)
            yield self.snapshot()

    def _calls(self, turn: TurnEvent) -> Events:
        if self._tools == "hidden" or not turn.calls:
            return
        if not turn.text:
            self._messages.append(core.AssistantMessage(id=_reply_id(turn)))
        said = self._messages[-1]
        assert isinstance(said, core.AssistantMessage)
        said.tool_calls = []
        for call in turn.calls:
            function = core.FunctionCall(
                name=call.name, arguments=call.arguments if self._tools == "all" else "{}"
            )
            said.tool_calls.append(core.ToolCall(id=call.id, function=function))
            yield core.ToolCallStartEvent(
                tool_call_id=call.id, tool_call_name=call.name, parent_message_id=said.id
            )
            yield core.ToolCallArgsEvent(tool_call_id=call.id, delta=function.arguments)
            yield core.ToolCallEndEvent(tool_call_id=call.id)

    def _result(self, event: CallEvent) -> core.BaseEvent:
        call = event.call
        id, content = f"result-{call.id}", call.result if self._tools == "all" else call.outcome or ""
        self._messages.append(core.ToolMessage(id=id, tool_call_id=call.id, content=content))
        return core.ToolCallResultEvent(message_id=id, tool_call_id=call.id, content=content, role="tool")

    def _review(self, event: Event, request_id: str) -> Events:
        """Nothing of the request itself goes to the browser: not its ID, its preview or who decided."""
        (self._reviews.add if event.kind == "request" else self._reviews.discard)(request_id)
        id, content = f"review-{event.message_id}", {"waiting": bool(self._reviews)}
        self._messages = [message for message in self._messages if message.id != id]
        self._messages.append(core.ActivityMessage(id=id, activity_type="review", content=content))
        yield core.ActivitySnapshotEvent(message_id=id, activity_type="review", content=content)

    def _answer(self, event: AnswerEvent) -> Events:
        result, last = event.result, self._messages[-1]
        self.answering, self._stopped = False, result.stopped
        self.failure = "failed" if result.failure else None
        if result.stopped == "blocked" and not (last.role == "assistant" and last.content == result.text):
            yield from self._write(f"blocked-{event.message_id}", result.text)
            yield from self._end_text()


def _reply_id(event: Event) -> str:
    return f"reply-{event.step}"
