"""A Chat Completions message: put together from a stream, and without the thinking in its text."""

from collections import defaultdict
from typing import Any

from ..wire_json import Json

# Fields that arrive in pieces. Any other is sent whole, and perhaps repeated.
_STREAMED = {"content", "refusal", "reasoning_content", "reasoning", "arguments", "text", "summary"}
_OPENING, _CLOSING = "<think>", "</think>"


def assemble(pieces: list[Json]) -> Json:
    fields: dict[str, list[Any]] = defaultdict(list)
    for piece in pieces:
        for key, value in piece.items():
            if value is not None:
                fields[key].append(value)
    return {key: _joined(key, values) for key, values in fields.items()}


def _joined(key: str, values: list[Any]) -> Any:
    if key in _STREAMED and isinstance(values[0], str):
        return "".join(values)
    if isinstance(values[0], dict):
        return assemble(values)
    if key == "tool_calls":
        return [assemble(call) for call in _by_call([piece for value in values for piece in value])]
    if isinstance(values[0], list):
        return _by_index([item for value in values for item in value])
    return next((value for value in reversed(values) if value != ""), "")


def _by_call(pieces: list[Json]) -> list[list[Json]]:
    """Pieces belong together by index. Some servers give none, or the same one to every call."""
    calls: list[list[Json]] = []
    latest: dict[int | None, list[Json]] = {}
    for piece in pieces:
        index = piece.get("index")
        if index not in latest or _starts_another(piece, latest[index][0]):
            latest[index] = []
            calls.append(latest[index])
        latest[index].append(piece)
    return sorted(calls, key=lambda call: call[0].get("index") or 0)


def _starts_another(piece: Json, first: Json) -> bool:
    name, first_name = ((part.get("function") or {}).get("name") for part in (piece, first))
    if not (name and first_name):
        return False
    has_new_id = bool(piece.get("id")) and piece["id"] != first.get("id")
    return has_new_id or name != first_name or (piece.get("index") is None and not piece.get("id"))


def _by_index(items: list[Any]) -> list[Any]:
    """Join the pieces of a list's items, as OpenRouter streams `reasoning_details`."""
    if not all(isinstance(item, dict) and "index" in item for item in items):
        return items
    groups: dict[tuple[Any, ...], list[Json]] = defaultdict(list)
    for item in items:
        groups[item["index"], item.get("type"), item.get("id")].append(item)
    return [assemble(group) for group in groups.values()]


def text_of(content: Any) -> str:
    """`content` is text, or a list of parts of which only some are text."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type", "text") == "text")
    if not isinstance(content, str | None):
        raise TypeError("content is neither text nor a list of parts")
    return content or ""


def without_thinking(text: str) -> str:
    """Set a leading `<think>` block aside. If it never closes, nothing tells it from the answer."""
    if text.lstrip().startswith(_OPENING) and _CLOSING in text:
        return text.partition(_CLOSING)[2].lstrip()
    return text


class ThinkingFilter:
    """Holds back a leading `<think>` block from text that is shown as it arrives."""

    def __init__(self) -> None:
        self._held: str | None = ""

    def shown(self, piece: str) -> str:
        if self._held is None:
            return piece
        self._held += piece
        text = without_thinking(self._held)
        if _OPENING.startswith(text.lstrip()[: len(_OPENING)]):
            return ""
        self._held = None
        return text
