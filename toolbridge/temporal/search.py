"""Finding runs by their context, with digests in a search attribute and no customer's text.

The digests only narrow a search. Whoever searches checks each run that they find against its real context.
"""

import hmac
import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator
from temporalio.converter import PayloadCodec

from toolbridge.records.text import public

from .encryption import Codec

_MOST_DIGESTS = 70  # an attribute holds 2 KB, and the names of a run's tools go in it too
_UNKEYED, _UNLISTED, _KEYED = "unkeyed", "unlisted", "keyed"


def _public_only(context: dict[str, Any]) -> dict[str, Any]:
    if hidden := [name for name in context if name.startswith("_")]:
        raise ValueError(f"{hidden[0]!r} begins with _, so it is hidden, and nothing is found by it.")
    return context


Sought = Annotated[dict[str, Any], AfterValidator(_public_only)]


def has_values(context: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return set(_pairs(wanted)) <= set(_pairs(public(context)))


def has_text(context: Mapping[str, Any], text: str) -> bool:
    return _folded(text) in _leaves(public(context))


class Index:
    """The digests of one client: keyed if it encrypts, and none if a codec that is not ours does."""

    def __init__(self, codec: PayloadCodec | None) -> None:
        self._keys = codec.search_keys if isinstance(codec, Codec) else [] if codec else [b""]
        self._kind = _KEYED if codec else _UNKEYED

    def of(self, context: Mapping[str, Any]) -> list[str]:
        """Never empty, so a run that has the attribute knows that it is registered."""
        terms = {*_pairs(public(context)), *_leaves(public(context))}
        if terms and (len(terms) > _MOST_DIGESTS or not self._keys):
            return [_UNLISTED]
        return [self._kind, *sorted(_digest(self._keys[0], term) for term in terms)]

    def for_values(self, wanted: Mapping[str, Any]) -> list[list[str]]:
        """For each of the values, the entries of which a run that has it has one."""
        return [self._entries(pair) for pair in _pairs(wanted)]

    def for_text(self, text: str) -> list[str]:
        return self._entries(_folded(text))

    def _entries(self, term: str) -> list[str]:
        # Asking for an unkeyed digest would tell the server what is sought, so such runs are all read.
        unsearchable = [_UNLISTED, _UNKEYED] if self._kind == _KEYED else [_UNLISTED]
        return [*(_digest(key, term) for key in self._keys), *unsearchable]


def _digest(key: bytes, term: str) -> str:
    return hmac.digest(key, json.dumps(term).encode(), "sha256")[:6].hex()


def _written(value: object) -> str:
    """A number is found by its digits, since a search box and a command line have only text."""
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)


def _folded(value: object) -> str:
    return _written(value).strip().casefold()


def _pairs(context: Mapping[str, Any]) -> Iterator[str]:
    return (json.dumps([name, _written(value)]) for name, value in context.items())


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield _folded(value)
