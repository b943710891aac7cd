"""Reading the text that a model wrote as a call's arguments."""

import copy
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from toolbridge.records import limits
from toolbridge.records.base import Arguments
from toolbridge.records.text import clip, compact_json


class InvalidArguments(ValueError):
    """The message tells the model, or an editing reviewer, what to mend."""


def parse(text: str) -> Arguments:
    try:
        limits.require_size("argument object", len(text), limits.ARGUMENT_BYTES)
        # Vendors send nothing at all for a tool without parameters.
        value = json.loads(text.strip() or "{}", object_pairs_hook=_without_repeats)
        limits.require_plain_json("argument object", value, limits.ARGUMENT_BYTES)
    except json.JSONDecodeError as error:
        raise InvalidArguments(f"Not complete JSON ({error}). Send one whole JSON object.") from None
    except RecursionError:
        raise InvalidArguments(f"Nested too deeply; the limit is {limits.ARGUMENT_DEPTH} levels.") from None
    except ValueError as error:
        raise InvalidArguments(str(error)) from None
    if not isinstance(value, dict):
        raise InvalidArguments("Send a JSON object with one field for each parameter.")
    return value


def with_decoded(args: Arguments, places: Iterable[Sequence[str | int]]) -> Arguments:
    """A copy in which the string at each place is the list or object that it spells, if it spells one."""
    args = copy.deepcopy(args)
    for *path, last in places:
        holder: Any = args
        for step in path:
            holder = holder[step]
        with suppress(ValueError, RecursionError):
            value = json.loads(holder[last], object_pairs_hook=_without_repeats)
            if isinstance(value, dict | list):
                holder[last] = value
    return parse(compact_json(args))  # within the same limits


def _without_repeats(pairs: list[tuple[str, Any]]) -> Arguments:
    fields: Arguments = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"The field {clip(name, 80)!r} appears twice; send it once.")
        fields[name] = value
    return fields
