"""A result or a file of which a model is shown only the beginning, and can read the rest."""

import hashlib

from . import names
from .base import Record
from .files import Digest


class LongText(Record):
    """It has passed the guard. The store holds it or, if there is none, `text` does."""

    id: str
    source: str
    """The tool or the file that it came from."""
    digest: Digest | None = None
    text: str | None = None
    untrusted: bool | None = None

    @classmethod
    def of(cls, source: str, text: str) -> "LongText":
        return cls(id=text_id(text), source=source, text=text)


class Shortened(Record):
    """What an activity returns, if its text for the model can be only a beginning."""

    whole: LongText | None = None
    untrusted: bool | None = None
    """Whatever gave the text knows it to be untrusted, whether or not the call was planned so."""


def text_id(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def beginning(text: str, limit: int, whole: LongText) -> str:
    """With a note that tells the model its size, and how to get the rest."""
    kept = len(text) if whole.text is None else len(whole.text)
    lost = f" Only the first {kept:,} are kept." if kept < len(text) else ""
    return (
        f"{text[:limit]}\n[cut: these are the first {limit:,} of {len(text):,} characters.{lost} "
        f'To read or search the rest, call {names.READ_TOOL} with id "{whole.id}".]'
    )
