"""A Chat Completions message's text, without the thinking that some servers put in it."""

from typing import Any

_OPENING, _CLOSING = "<think>", "</think>"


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
