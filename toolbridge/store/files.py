"""Files in the store, each under the digest of its bytes."""

import asyncio
import hashlib
import mimetypes
from collections.abc import Sequence

from toolbridge.errors import ToolbridgeError
from toolbridge.files.checking import PDF, Unusable, media_type_of, scaled
from toolbridge.files.file import File
from toolbridge.records import limits
from toolbridge.records.files import Blob, FileRef, MediaType
from toolbridge.records.text import clip, well_formed

from .objects import Store


async def save_files(store: Store, files: Sequence[File]) -> list[FileRef]:
    """If one cannot be used, none is saved."""
    if not isinstance(files, Sequence) or not all(isinstance(file, File) for file in files):
        raise ToolbridgeError("files is a list of File, such as [File.from_path('photo.jpg')].")
    if len(files) > limits.FILES_AT_ONCE:
        raise ToolbridgeError(f"There are {len(files):,} files; the limit is {limits.FILES_AT_ONCE}.")
    checked = [await asyncio.to_thread(_checked, file) for file in files]
    for _, blobs in checked:
        for digest, data in blobs.items():
            await store.put(f"files/{digest}", data)  # even if it is there, so that its age starts again
    return [ref for ref, _ in checked]


async def load_file(store: Store, digest: str) -> bytes | None:
    """`None` if it is gone, or is no longer what was saved."""
    data = await store.get(f"files/{digest}")
    return data if data and hashlib.sha256(data).hexdigest() == digest else None


def _checked(file: File) -> tuple[FileRef, dict[str, bytes]]:
    name = clip(" ".join(well_formed(str(file.name or "")).split()), limits.FILE_NAME_CHARS)
    try:
        media_type = media_type_of(file.data)
        small = None if media_type == PDF else scaled(file.data)
    except Unusable as fault:
        raise ToolbridgeError(f"The file {repr(name) + ' ' if name else ''}cannot be used: {fault}") from None
    whole = _blob(file.data, media_type)
    ref = FileRef(**dict(whole), name=name or f"file{mimetypes.guess_extension(media_type) or ''}")
    if small is None:
        return ref, {ref.digest: file.data}
    ref.scaled = _blob(small, "image/jpeg")
    return ref, {ref.digest: file.data, ref.scaled.digest: small}


def _blob(data: bytes, media_type: MediaType) -> Blob:
    return Blob(digest=hashlib.sha256(data).hexdigest(), media_type=media_type, size=len(data))
