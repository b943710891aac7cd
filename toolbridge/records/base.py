"""What every record shares."""

import hashlib
import json
from typing import Any, Self, TypeVar

import zstandard
from pydantic import BaseModel, ValidationError

from .text import clip, well_formed

Arguments = dict[str, Any]
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


class Record(BaseModel):
    """Stored as JSON without its `None` fields, so an optional field must default to `None`."""

    def to_json(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_none=True)


class Packable(Record):
    """A record that can be larger than a payload. zlib would be slow enough to look like a deadlock."""

    def pack(self) -> bytes:
        return zstandard.compress(self.to_json())

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls.model_validate_json(zstandard.decompress(packed))


def digest(*parts: object) -> str:
    """A fingerprint of JSON values that ignores key order."""
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()


def explain(error: ValidationError) -> str:
    """The first few faults on one line, without the input's values."""
    faults = []
    for fault in error.errors(include_url=False)[:5]:
        place = ".".join(map(str, fault["loc"]))
        message = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{place}: {message}" if place else message)
    return clip(well_formed("; ".join(faults)), 1000)


R = TypeVar("R", bound=Record)


class Unreadable(ValueError):
    pass


def read(kind: type[R], data: bytes) -> R:
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        raise Unreadable(explain(error)) from None
