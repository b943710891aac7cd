"""JSON that every vendor's parser accepts."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from toolbridge.records.limits import ARGUMENT_DEPTH
from toolbridge.records.text import clip, compact_json, well_formed

from .repair import repaired

Json = dict[str, Any]


def encode(value: object) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError:  # a lone surrogate: rare, so the fast path does not look for one
        return well_formed(compact_json(value)).encode()


def sendable(body: Json) -> Json:
    """A copy without lone surrogates, for an SDK that edits and encodes the body itself."""
    copy: Json = json.loads(encode(body))
    return copy


def is_plain(value: object, depth: int) -> bool:
    """Whether a value nests at most `depth` deep and all its numbers fit a double."""
    if isinstance(value, dict):
        return depth > 0 and all(is_plain(item, depth - 1) for item in value.values())
    if isinstance(value, list):
        return depth > 0 and all(is_plain(item, depth - 1) for item in value)
    return not isinstance(value, int | float) or abs(value) < 1e308


def parse_arguments(text: str) -> Json | None:
    """The object that a call's arguments spell, if it is fit to send back to a vendor."""
    try:
        value = from_json(text.encode(), allow_inf_nan=False)
    except ValueError:
        return None
    return value if isinstance(value, dict) and is_plain(value, ARGUMENT_DEPTH) else None


def history_arguments(text: str) -> Json:
    """Arguments as history shows them. Broken ones are quoted, so that the model can see its mistake."""
    value = parse_arguments(text) or parse_arguments(repaired(text))
    return {"invalid_arguments": clip(text, 1_000)} if value is None else value


def history_argument_text(text: str) -> str:
    return text if parse_arguments(text) is not None else compact_json(history_arguments(text))


def argument_text(arguments: object) -> str:
    """A call's arguments as text, whether the vendor sent text or a value. Nothing means no arguments."""
    if arguments is None or arguments == "":
        return "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    # Escaping a lone surrogate keeps the value that the model wrote; replacing it would not.
    return text.encode(errors="backslashreplace").decode()


def merged(base: Mapping[str, Any], extra: Mapping[str, Any]) -> Json:
    """`extra` laid over `base`, object by object. `None` removes a field."""
    result = dict(base)
    for key, value in extra.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(result.get(key), Mapping):
            result[key] = merged(result[key], value)
        else:
            result[key] = value
    return result
