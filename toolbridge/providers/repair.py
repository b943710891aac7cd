"""Undoing what servers do to the text of a call's arguments. The model cannot mend it by trying again."""

import json
import re

from toolbridge.records.limits import ARGUMENT_BYTES
from toolbridge.records.messages import unfenced

_DECODER = json.JSONDecoder(strict=False)
# Left over from a model's template: a tag that closes the call, or a brace that closes its envelope.
_LEFTOVERS = re.compile(r"(?:\s|\}|</\w+>|<\|\w+\|>)*")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"', re.DOTALL)
_CONTROL = re.compile(r"[\x00-\x1f]")


def repaired(text: str) -> str:
    """The one object that damaged text can stand for, or else the text itself.

    Text that was cut short is never completed, and of two different objects neither is chosen.
    """
    if len(text) > ARGUMENT_BYTES:
        return text
    try:
        readings = _objects(unfenced(text).strip())
    except (ValueError, RecursionError):
        return text
    if len(readings) > 1:
        return text
    reading = _STRING.sub(_escaped, readings.pop()) if readings else "{}"
    return text if reading == text.strip() else reading


def _objects(text: str) -> set[str]:
    """The text of each object in a row of them. An empty one and `null` are placeholders."""
    found = set()
    while text:
        value, end = _DECODER.raw_decode(text)
        if isinstance(value, str) and value.strip():  # encoded twice
            found |= _objects(value.strip())
        elif not isinstance(value, dict | None):
            raise ValueError("not an object")
        elif value:
            found.add(text[:end])
        text = "" if _LEFTOVERS.fullmatch(text, end) else text[end:].lstrip()
    return found


def _escaped(string: re.Match[str]) -> str:
    """JSON forbids a raw line break in a string."""
    return _CONTROL.sub(lambda control: f"\\u{ord(control[0]):04x}", string[0])
