"""What every record shares."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel

Arguments = dict[str, Any]


class Record(BaseModel):
    """Stored as JSON without its `None` fields, so an optional field must default to `None`."""

    def to_json(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_none=True)


def digest(*parts: object) -> str:
    """A fingerprint of JSON values that ignores key order."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
