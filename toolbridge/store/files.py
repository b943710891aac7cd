"""Files in the store, each under the digest of its bytes."""

import hashlib
from collections.abc import Sequence

from toolbridge.errors import ToolbridgeError
from toolbridge.files.decoding import Decoded, decoded
from toolbridge.files.file import File
from toolbridge.records import limits
from toolbridge.records.files import FileRef

from .objects import Store


async def save_files(store: Store, files: Sequence[File]) -> list[FileRef]:
    """If one is past a limit, none is saved."""
    if not isinstance(files, Sequence) or not all(isinstance(file, File) for file in files):
        raise ToolbridgeError("files is a list of File, such as [File.from_path('photo.jpg')].")
    if len(files) > limits.FILES_AT_ONCE:
        raise ToolbridgeError(f"There are {len(files):,} files; the limit is {limits.FILES_AT_ONCE}.")
    return [await save_file(store, each) for each in [await decoded(file) for file in files]]


async def save_file(store: Store, file: Decoded) -> FileRef:
    for data in dict.fromkeys((file.original, file.for_model)):
        await save_bytes(store, data)
    return file.ref


async def save_bytes(store: Store, data: bytes) -> str:
    digest = hashlib.sha256(data).hexdigest()
    await store.put(f"files/{digest}", data)  # even if it is there, so that its age starts again
    return digest


async def load_file(store: Store, digest: str) -> bytes | None:
    """`None` if it is gone, or is no longer what was saved."""
    data = await store.get(f"files/{digest}")
    return data if data is not None and hashlib.sha256(data).hexdigest() == digest else None
