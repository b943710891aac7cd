"""A file as history holds it: by reference."""

from typing import Annotated, Literal

from pydantic import Field

from . import limits
from .base import Record

MediaType = Literal["image/png", "image/jpeg", "image/webp", "application/pdf"]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Blob(Record):
    digest: Digest
    """SHA-256 of the bytes, which names them in the store."""
    media_type: MediaType
    size: int


class FileRef(Blob):
    name: Annotated[str, Field(max_length=limits.FILE_NAME_CHARS)]
    scaled: Blob | None = None
    """Made once, so that a model is sent the same bytes on every turn."""

    @property
    def for_model(self) -> Blob:
        return self.scaled or self


Files = Annotated[list[FileRef], Field(max_length=limits.FILES_AT_ONCE)]
