"""Making outside text fit to store and to show."""

import json
import unicodedata
from collections.abc import Mapping
from typing import Any


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot carry."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def excerpt(text: str, limit: int) -> str:
    """Leave out the middle, since people often say what they want at the end."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} […] {text[-(limit // 2) :]}"


def cut(text: str, limit: int) -> str:
    """Shorten a tool's result and tell the model how much is missing."""
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[cut: {len(text) - limit:,} of {len(text):,} characters not shown]"


compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def describe(tool: str, args: Mapping[str, object], limit: int = 500) -> str:
    listed = ", ".join(f"{name}={clip(compact_json(value), 80)}" for name, value in args.items())
    return clip(f"{tool}({listed})", limit)


# Letters and marks that draw nothing, although their Unicode category says that they do.
_BLANKS = {0x34F, 0x115F, 0x1160, 0x17B4, 0x17B5, 0x2800, 0x3164, 0xFFA0}
_SELECTORS = (range(0x180B, 0x1810), range(0xFE00, 0xFE10), range(0xE0100, 0xE01F0))


def _is_hidden(char: str) -> bool:
    if char in " \n\t":
        return False
    code = ord(char)
    return unicodedata.category(char)[0] in "CZ" or code in _BLANKS or any(code in r for r in _SELECTORS)


def visible(text: str) -> str:
    """Spell out control, invisible and direction-changing characters, as in `<U+202E>`."""
    if text.isascii() and text.isprintable():
        return text
    return "".join(f"<U+{ord(char):04X}>" if _is_hidden(char) else char for char in text)


def public(context: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a run's context that people are shown."""
    return {name: value for name, value in context.items() if not name.startswith("_")}
