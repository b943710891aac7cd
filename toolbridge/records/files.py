"""A file as history holds it: by reference."""

from typing import Annotated, Any

from pydantic import Field

from . import limits
from .base import Record

PDF = "application/pdf"
TEXT = "text/plain"
PLAIN_IMAGES = ("image/png", "image/jpeg", "image/webp")
"""Those that every vendor and every browser takes."""
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Blob(Record):
    digest: Digest
    """SHA-256 of the bytes, which names them in the store."""
    media_type: Annotated[str, Field(pattern=r"^[A-Za-z]+/[A-Za-z0-9.+_-]+$", max_length=200)]
    size: int


class FileRef(Blob):
    name: Annotated[str, Field(max_length=limits.FILE_NAME_CHARS)]
    scaled: Blob | None = None
    """An image as a small JPEG, or text as UTF-8. Made once, so that every turn sends the same bytes."""
    unread: Annotated[str, Field(max_length=200)] | None = None
    """Why a model gets none of it or, if it has `scaled`, only a part."""
    guessed_encoding: Annotated[str, Field(max_length=40)] | None = None
    """Set for text that is neither ASCII nor Unicode."""
    earlier: bool | None = None
    """Among a run's latest files: it came before the message that is being answered."""

    @property
    def for_model(self) -> Blob:
        return self.scaled or self

    @property
    def is_image(self) -> bool:
        return self.for_model.media_type in PLAIN_IMAGES

    @property
    def is_media(self) -> bool:
        """Whether a model is sent its bytes."""
        return self.is_image or self.media_type == PDF

    @property
    def is_text(self) -> bool:
        """Whether a model is to be given its text."""
        return self.scaled is not None and self.scaled.media_type == TEXT

    @property
    def caveat(self) -> str:
        """For the model, beside the file's text."""
        return f" Its encoding was guessed as {self.guessed_encoding}." if self.guessed_encoding else ""

    @property
    def warning(self) -> str | None:
        """For the model and the sender, if it was not read in full."""
        how = "read only in part" if self.scaled else "not read"
        return self.unread and f"The file {self.name!r} was {how}: {self.unread}."


Files = Annotated[list[FileRef], Field(max_length=limits.FILES_AT_ONCE)]


class FileUser(Record):
    """A run that has a file. Files are named by content, so one can have several."""

    workflow_id: str = ""
    context: dict[str, Any] = Field(default_factory=dict)
