"""A chat's events as a customer's browser may have them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

from ag_ui import core

from toolbridge.client.starting import FILES_ONLY
from toolbridge.records.events import AnswerEvent, CallEvent, Event, StaffEvent, TakeoverEvent, TurnEvent
from toolbridge.records.files import FileRef
from toolbridge.records.runs import ChatMessage

ShownTools = Literal["hidden", "names", "all"]

FAILURES = {
    "failed": "The assistant could not answer. Try again.",
    "closed": "This conversation has ended. Start a new one.",
    "not_taken": "The message was not taken. If this conversation has ended, start a new one.",
    "unavailable": "The assistant cannot be reached. Send the message again; it is answered once.",
}

STAFF_FILES = "staff_files"
_STAFF_STATES = {"taken": "held", "passed": "held", "released": "agent", "expired": "agent"}

Events = Iterator[core.BaseEvent | None]
"""`None` stands where a snapshot must follow, since only that can take text back."""


@dataclass(frozen=True)
class Asked:
    """A user's message, as the guard left it."""

    id: str
    shown_id: str
    """The browser's ID for it, which is that of the first message if this one replaces it."""
    text: str
    files: list[FileRef]

    @classmethod
    def of_event(cls, event: Event) -> Self:
        id = event.message_id or ""
        return cls(id, event.replaces or id, event.text, event.files or [])

    @classmethod
    def of_say(cls, say: ChatMessage) -> Self:
        return cls(say.id, say.replaces or say.id, say.text, say.files or [])


class Translator:
    """It also keeps the messages that those events make, for a snapshot."""

    def __init__(self, tools: ShownTools) -> None:
        self._tools = tools
        self.messages: list[core.Message | Asked] = []
        self._writing: core.AssistantMessage | None = None
        self._reviews: set[str] = set()
        self._stopped: str | None = None
        self.answering = self.with_staff = False
        self.failure: str | None = None

    def note(self, asked: Asked) -> None:
        """A message that replaces another takes the place of that one, and of all that followed it."""
        shown = (each.shown_id if isinstance(each, Asked) else None for each in self.messages)
        if asked.id != asked.shown_id:
            del self.messages[
                next((n for n, id in enumerate(shown) if id == asked.shown_id), len(self.messages)) :
            ]
        self.messages.append(asked)

    def translate(self, event: Event) -> Events:
        match event.kind:
            case "message":
                self.answering, self.failure = True, None
                self.note(Asked.of_event(event))
                if unread := [file.warning for file in event.files or () if file.warning]:
                    yield from self._activity(f"unread-{event.message_id}", "unread", {"reasons": unread})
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
            case "takeover":
                yield from self._takeover(event)
            case "staff":
                yield from self._staff(event)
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

    def _write(self, id: str, text: str, name: str | None = None) -> Events:
        """`text` is all of the turn so far."""
        if self._writing and not (self._writing.id == id and text.startswith(self._writing.content or "")):
            yield from self._take_back()
        if text and not self._writing:
            self._writing = core.AssistantMessage(id=id, content="", name=name)
            self.messages.append(self._writing)
            yield core.TextMessageStartEvent(message_id=id, role="assistant", name=name)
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
            self.messages.remove(lost)
            yield None

    def _calls(self, turn: TurnEvent) -> Events:
        if self._tools == "hidden" or not turn.calls:
            return
        if not turn.text:
            self.messages.append(core.AssistantMessage(id=_reply_id(turn)))
        said = self.messages[-1]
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
        self.messages.append(core.ToolMessage(id=id, tool_call_id=call.id, content=content))
        return core.ToolCallResultEvent(message_id=id, tool_call_id=call.id, content=content, role="tool")

    def _review(self, event: Event, request_id: str) -> Events:
        """Nothing of the request itself goes to the browser: not its ID, its preview or who decided."""
        (self._reviews.add if event.kind == "request" else self._reviews.discard)(request_id)
        yield from self._activity(f"review-{event.message_id}", "review", {"waiting": bool(self._reviews)})

    def _takeover(self, event: TakeoverEvent) -> Events:
        """The browser gets no reason, no note and no person's name."""
        state = _STAFF_STATES.get(event.change, "waiting")
        self.with_staff = state != "agent"
        yield from self._activity("staff", "staff", {"state": state})

    def _staff(self, event: StaffEvent) -> Events:
        yield from self._write(f"staff-{event.seq}", "" if event.text == FILES_ONLY else event.text, "staff")
        yield from self._end_text()
        if event.files:  # AG-UI has no files in an assistant's message. `thread.py` adds their bytes.
            files = [
                {"name": f.name, "mimeType": f.media_type, "size": f.size, "sha256": f.digest}
                for f in event.files
            ]
            yield from self._activity(f"staff-{event.seq}-files", STAFF_FILES, {"files": files})

    def _activity(self, id: str, kind: str, content: dict[str, Any]) -> Events:
        self.messages = [message for message in self.messages if message.id != id]
        self.messages.append(core.ActivityMessage(id=id, activity_type=kind, content=content))
        yield core.ActivitySnapshotEvent(message_id=id, activity_type=kind, content=content)

    def _answer(self, event: AnswerEvent) -> Events:
        result, last = event.result, self.messages[-1]
        self.answering, self._stopped = False, result.stopped
        self.failure = "failed" if result.failure else None
        if result.stopped == "blocked" and not (
            isinstance(last, core.AssistantMessage) and last.content == result.text
        ):
            yield from self._write(f"blocked-{event.message_id}", result.text)
            yield from self._end_text()


def _reply_id(event: Event) -> str:
    return f"reply-{event.step}"
