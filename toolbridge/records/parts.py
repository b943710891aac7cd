"""The parts of a conversation that a vendor can refuse: each message's text, and each file."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from .files import FileRef
from .messages import (
    AssistantMessage,
    Message,
    ToolResult,
    UserMessage,
    files_of,
    without_files,
    without_native,
)

Spans = list[tuple[int, int]]
"""Some of a conversation's parts, as ranges of `parts_of`, since a list of them could be long."""


class Part(NamedTuple):
    place: int
    """Of its message."""
    file: str | None = None
    """The file's digest, or `None` for the message's text."""


def parts_of(messages: Sequence[Message]) -> list[Part]:
    """The texts and then the files, each with the oldest first."""
    return [*map(Part, range(len(messages))), *file_parts(messages)]


def file_parts(messages: Sequence[Message]) -> list[Part]:
    files = (Part(place, file.digest) for place, m in enumerate(messages) for file in files_of(m))
    return list(dict.fromkeys(files))


def file_of(messages: Sequence[Message], part: Part) -> FileRef:
    return next(file for file in files_of(messages[part.place]) if file.digest == part.file)


def spans_of(messages: Sequence[Message], parts: Collection[Part]) -> Spans:
    spans: Spans = []
    for number, part in enumerate(parts_of(messages)):
        if part in parts:
            start = spans.pop()[0] if spans and spans[-1][1] == number else number
            spans.append((start, number + 1))
    return spans


def turns_of(messages: Sequence[Message]) -> Iterator[range]:
    """The places of each user message, and of each of the model's turns with its results."""
    starts = [place for place, message in enumerate(messages) if not isinstance(message, ToolResult)]
    return map(range, starts, [*starts[1:], len(messages)])


def only(messages: Sequence[Message], spans: Spans) -> list[Message]:
    """The least conversation that holds these parts and is still well formed."""
    parts = parts_of(messages)
    kept = {part for start, end in spans for part in parts[start:end]}
    places = {part.place for part in kept}
    noted = without(messages, (part for part in parts if part not in kept), "it is not needed")
    return [noted[place] for turn in turns_of(messages) if not places.isdisjoint(turn) for place in turn]


def without(messages: Sequence[Message], parts: Iterable[Part], why: str) -> list[Message]:
    """With a note for the model in place of each part."""
    noted, first = list(messages), len(messages)
    for place, file in parts:
        message, first = noted[place], min(first, place)
        noted[place] = without_files(message, {file: why}) if file else _without_text(message, why)
    return [*noted[:first], *without_native(noted[first:])]


def without_calls(messages: Sequence[Message], places: Collection[int], why: str) -> list[Message]:
    """With a note of how its calls ended in place of each turn of calls that has one of these places."""
    kept: list[Message] = []
    for turn in turns_of(messages):
        first, *results = told = messages[turn.start : turn.stop]
        if isinstance(first, AssistantMessage) and results and any(place in places for place in turn):
            failed = {
                result.call_id for result in results if isinstance(result, ToolResult) and result.is_error
            }
            ended = [f"{call.name} {'failed' if call.id in failed else 'succeeded'}" for call in first.calls]
            told = [
                UserMessage(text=f"[A turn is not shown: {why}. In it, {', '.join(ended)}.]", notice=True)
            ]
        kept += told
    return kept


def _without_text(message: Message, why: str) -> Message:
    if isinstance(message, AssistantMessage):
        calls = [call.model_copy(update={"arguments": "{}"}) for call in message.calls]
        return AssistantMessage(text=f"[What I wrote here is not shown: {why}.]", calls=calls)
    if isinstance(message, ToolResult):
        outcome = "failed" if message.is_error else "succeeded"
        return message.model_copy(update={"text": f"[The call {outcome}. Its result is not shown: {why}.]"})
    return message.model_copy(update={"text": f"[A message is not shown: {why}.]", "notice": True})
