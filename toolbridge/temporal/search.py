"""What a search finds, and the digests by which Temporal can find a run with no customer's text.

The digests only narrow a search. Whoever searches checks each run that they find against its real context.
"""

import hmac
import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, model_validator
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


class Search:
    """What someone typed, which means the same for requests, runs, keys and the archive.

    Letter case never matters. `name=value` finds that whole value under that name, at any depth. Otherwise
    each word must be part of some text or value.
    """

    def __init__(self, typed: str) -> None:
        name, equals, value = typed.partition("=")
        self.whole_value = value if equals else typed
        """What to ask the index for, which knows only whole values."""
        self._pair = (_comparable(name), _comparable(value)) if equals else None
        self._words = [_comparable(typed)] if equals else _comparable(typed).split()

    def finds(self, texts: Iterable[str | None], *fields: Mapping[str, Any] | None) -> bool:
        named = [(_comparable(name), _comparable(value)) for each in fields for name, value in _named(each)]
        everything = "\n".join([*map(_comparable, filter(None, texts)), *(value for _, value in named)])
        return self._pair in named or all(word in everything for word in self._words)


def _comparable(value: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", _written(value)).casefold().split())


def _named(value: object, name: str = "") -> Iterator[tuple[str, object]]:
    """Each plain value, with the nearest name above it."""
    if isinstance(value, Mapping):
        for inner, item in value.items():
            yield from _named(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from _named(item, name)
    elif value is not None:
        yield name, value


class Filter(BaseModel):
    """What requests, runs and the archive are all filtered by. All that is set must hold."""

    search: str | None = None
    context: Sought | None = None
    """These exact names and values."""
    tool: str | None = None
    since: date | None = None
    until: date | None = None
    """With `since`, a range of UTC days."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.since and self.until and self.since > self.until:
            self.since, self.until = self.until, self.since
        return self

    def matches(
        self, texts: Iterable[str | None], context: Mapping[str, Any] | None, *args: Mapping[str, Any]
    ) -> bool:
        if self.context and not has_values(context or {}, self.context):
            return False
        return not self.search or Search(self.search).finds(texts, public(context or {}), *args)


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


def _leaves(context: Mapping[str, Any]) -> Iterator[str]:
    return (_folded(value) for _, value in _named(context))
