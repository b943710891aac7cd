"""Arranging the transcript so that any vendor accepts it."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from toolbridge.records.messages import AssistantMessage, Message, ToolCall, ToolResult, UserMessage, files_of

from .base import ModelError
from .wire_json import history_argument_text


@dataclass(frozen=True, slots=True)
class Media:
    name: str
    media_type: str
    base64: str

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


@dataclass(slots=True)
class Heard:
    """What the user said."""

    text: str
    media: list[Media] = field(default_factory=list)


@dataclass(slots=True)
class Turn:
    """What the model said, with one result for each of its calls."""

    message: AssistantMessage
    results: list[ToolResult]
    media: dict[str, list[Media]] = field(default_factory=dict)
    """The results' files, by our ID of the call."""

    @property
    def text(self) -> str:
        return "" if is_blank(self.message.text) else self.message.text

    def native(self, binding: str) -> Any:
        """The turn in its vendor's form, if it was made under this binding."""
        native = self.message.native
        return from_json(native.data) if native and native.binding == binding else None


History = list[Heard | Turn]
"""Nothing is blank, and the two sides take turns."""


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def result_text(result: ToolResult) -> str:
    return "(no output)" if is_blank(result.text) else result.text


def flagged_text(result: ToolResult) -> str:
    """For formats whose results have no error flag."""
    text = result_text(result)
    return f"Error: {text}" if result.is_error and not text.startswith("Error") else text


def arrange(
    messages: Sequence[Message], files: Mapping[str, bytes], *, has_tools: bool, results_hold_files: bool
) -> History:
    history: History = []
    entries = _entries(messages, files)
    if not (has_tools and results_hold_files):
        entries = _with_files_apart(entries)
    for entry in entries if has_tools else _narrated(entries):
        if isinstance(entry, Turn):
            if entry.text or entry.results:
                _hand_over(history)
                history.append(entry)
        elif history and isinstance(last := history[-1], Heard):
            history[-1] = Heard(f"{last.text}\n\n{entry.text}", last.media + entry.media)
        else:
            history.append(entry)
    _hand_over(history)
    return history


def _hand_over(history: History) -> None:
    """The model speaks only after the user or a tool has."""
    if not history or (isinstance(history[-1], Turn) and not history[-1].results):
        history.append(Heard("Continue."))


def _entries(messages: Sequence[Message], files: Mapping[str, bytes]) -> Iterator[Heard | Turn]:
    def media_of(message: Message) -> list[Media]:
        return [
            Media(file.name, file.for_model.media_type, base64.b64encode(files[file.digest]).decode())
            for file in files_of(message)
        ]

    remaining = iter(messages)
    for message in remaining:
        if isinstance(message, UserMessage):
            yield Heard("(empty message)" if is_blank(message.text) else message.text, media_of(message))
        elif isinstance(message, AssistantMessage):
            results = [_answer(call, next(remaining, None)) for call in message.calls]
            yield Turn(message, results, {r.call_id: media_of(r) for r in results if r.files})
        else:
            raise ModelError(f"The transcript has a result for {message.call_id} without its call.", "final")


def _with_files_apart(entries: Iterator[Heard | Turn]) -> Iterator[Heard | Turn]:
    for entry in entries:
        if isinstance(entry, Heard) or not entry.media:
            yield entry
        else:
            media = [file for files in entry.media.values() for file in files]
            names = ", ".join(repr(file.name) for file in media)
            yield Turn(entry.message, entry.results)
            yield Heard(f"[The files of the results above, not sent by the user: {names}]", media)


def _answer(call: ToolCall, message: Message | None) -> ToolResult:
    if not isinstance(message, ToolResult) or message.call_id != call.id:
        raise ModelError(f"The transcript has no result directly after call {call.id}.", "final")
    return message


def _narrated(entries: Iterator[Heard | Turn]) -> Iterator[Heard | Turn]:
    """Retell calls as text, since a request that declares no tools may not hold any."""
    for entry in entries:
        if isinstance(entry, Heard) or not entry.results:
            yield entry
            continue
        calls = entry.message.calls
        lines = [f"[Called {call.name} with {history_argument_text(call.arguments)}]" for call in calls]
        yield Turn(AssistantMessage.model_construct(text="\n".join([entry.text, *lines]).lstrip()), [])
        for call, result in zip(calls, entry.results, strict=True):
            yield Heard(f"[Output of the tool {call.name}, not written by the user]\n{flagged_text(result)}")


class CallIds:
    """Chooses the IDs of one request's calls: the vendor's where they will do, and otherwise ours."""

    def __init__(self, legal: str = r"[!-~]{1,64}") -> None:
        self._is_legal = re.compile(legal).fullmatch
        self._used: set[str] = set()

    def choose(self, turn: Turn, *, native: bool) -> tuple[list[str], bool]:
        """The IDs of a turn's calls, and whether they are those of its native form."""
        ids = [call.wire_id for call in turn.message.calls]
        given = [wire_id for wire_id in ids if wire_id]
        kept = (
            native
            and all(map(self._is_legal, ids))
            and len(set(given)) == len(given)
            and self._used.isdisjoint(given)
        )
        if not kept:
            ids = [call.id for call in turn.message.calls]
        self._used.update(ids)
        return ids, kept
