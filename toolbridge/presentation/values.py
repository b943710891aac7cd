"""Counts, times, files and costs as plain text."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

from toolbridge.records.files import FileRef
from toolbridge.records.text import clip, compact_json
from toolbridge.records.usage import Spend, cost_text

Tone = Literal["", "info", "strong", "good", "warn", "bad"]
"""How much something should stand out. Each is a class in the console's CSS and a colour in a terminal."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def utc(at: datetime, *, seconds: bool = False) -> str:
    return at.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC" if seconds else "%Y-%m-%d %H:%M UTC")


def context_text(context: Mapping[str, object]) -> str:
    return " ".join(f"{_word(name)}={_word(value)}" for name, value in context.items())


def _word(value: object) -> str:
    """Anything but one bare word is JSON, so that no value can pass for a second pair."""
    is_bare = isinstance(value, str) and value.split() == [value] and not {"=", '"'} & set(value)
    return str(value) if is_bare else compact_json(value)


def file_text(file: FileRef) -> str:
    return f"{file.name} ({file.size:,} bytes, files/{file.digest})"


def result_words(result: str, width: int) -> str:
    """A tool's result for a passing glance: an object's plain values by name, and other text as it is."""
    try:
        value = json.loads(result, parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        return clip(result, width)
    if isinstance(value, dict):
        plain = ((name, item) for name, item in value.items() if isinstance(item, str | bool))
        return clip(", ".join(f"{name.replace('_', ' ')}: {item}" for name, item in plain), width)
    return clip(value, width) if isinstance(value, str) else ""


def spend_text(spend: Spend) -> str:
    usage = spend.usage
    cache = {"cached": usage.cached_tokens, "written to cache": usage.cache_write_tokens}
    cached = "".join(f", {tokens:,} {how}" for how, tokens in cache.items() if tokens)
    lost = f"; usage lost for {counted(spend.lost_attempts, 'attempt')}" if spend.lost_attempts else ""
    tokens = f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out"
    reset = "; turns undone by a reset are not counted" if spend.reset else ""
    return f"{tokens}; cost {cost_text(spend)}{lost}{reset}"
