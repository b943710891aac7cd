"""Finding out what a file is, and what a model can be given of it."""

import asyncio
import hashlib
import mimetypes
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import chardet

from toolbridge.errors import ToolbridgeError
from toolbridge.records import limits
from toolbridge.records.files import PDF, PLAIN_IMAGES, TEXT, Blob, FileRef
from toolbridge.records.text import clip, well_formed

from .file import File
from .images import UnreadableImage, picture_in, plain_type_of

BINARY = "application/octet-stream"
# A Mac's spreadsheet can still save Mac Roman. Its other code pages would only attract wrong guesses.
_RARE_ENCODINGS = ("mac-iceland", "mac-turkish", "mac-latin2", "mac-greek", "mac-cyrillic")
_OTHER_TYPE = "it is not text, an image or a PDF"


@dataclass(frozen=True)
class Decoded:
    ref: FileRef
    original: bytes
    for_model: bytes


async def decoded(file: File) -> Decoded:
    """Raises only if the file cannot even be stored. One that cannot be read says so in `ref.unread`."""
    name = clip(" ".join(well_formed(str(file.name or "")).split()), limits.FILE_NAME_CHARS)
    refusal = f"The file {repr(name) + ' ' if name else ''}cannot be used"
    if not isinstance(file.data, bytes):
        raise ToolbridgeError(f"{refusal}: its data must be bytes, not {type(file.data).__name__}.")
    if len(file.data) > limits.FILE_BYTES:
        raise ToolbridgeError(
            f"{refusal}: it is {len(file.data):,} bytes; the limit is {limits.FILE_BYTES:,}."
        )
    return await asyncio.get_running_loop().run_in_executor(_decoder(), _decoded, file.data, name)


def type_for_browsers(data: bytes) -> str:
    """Never one that a browser would run, such as HTML or SVG."""
    return PDF if _is_pdf(data) else plain_type_of(data) or BINARY


@cache
def _decoder() -> ThreadPoolExecutor:
    """One file at a time in each process, since a small file can hold a very large image."""
    return ThreadPoolExecutor(1, thread_name_prefix="toolbridge-files")


if hasattr(os, "register_at_fork"):  # a forked process has none of its parent's threads
    os.register_at_fork(after_in_child=_decoder.cache_clear)


def _decoded(data: bytes, name: str) -> Decoded:
    def made(media_type: str, scaled: tuple[bytes, str] | None = None, unread: str | None = None) -> Decoded:
        ref = FileRef(
            **dict(_blob(data, media_type)),
            name=name or f"file{mimetypes.guess_extension(media_type) or ''}",
            scaled=_blob(*scaled) if scaled else None,
            unread=unread,
        )
        return Decoded(ref, data, scaled[0] if scaled else data)

    if not data:
        return made(BINARY, unread="it is empty")
    if _is_pdf(data):
        return made(PDF)
    why = _OTHER_TYPE
    try:
        if picture := picture_in(data):
            partly = "only its first page or frame is shown" if picture.has_more_frames else None
            return made(picture.media_type, (picture.small, "image/jpeg") if picture.small else None, partly)
    except UnreadableImage as fault:  # it may be text that begins as an image does, such as "BMW"
        why = str(fault)
    named = mimetypes.guess_type(name)[0] or ""
    if encoding := _encoding_of(data):
        text = well_formed(data.decode(encoding, "replace"))
        is_text = named.startswith("text/") or named.endswith(("json", "xml"))
        read = made(named if is_text else TEXT, (text.encode(), TEXT))
        read.ref.guessed_encoding = None if text.isascii() or encoding.lower().startswith("utf") else encoding
        return read
    return made(BINARY if named in ("", PDF, TEXT, *PLAIN_IMAGES) else named, unread=why)


def _is_pdf(data: bytes) -> bool:
    return data[:1024].lstrip(b"\xef\xbb\xbf \r\n").startswith(b"%PDF-")


def _encoding_of(data: bytes) -> str | None:
    """`None` if it is not text."""
    return chardet.detect(
        data,
        max_bytes=len(data),
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC,
        exclude_encodings=_RARE_ENCODINGS,
        prefer_superset=True,
    )["encoding"]


def _blob(data: bytes, media_type: str) -> Blob:
    return Blob(digest=hashlib.sha256(data).hexdigest(), media_type=media_type, size=len(data))
