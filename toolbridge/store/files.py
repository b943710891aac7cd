"""Files in the store, each under its tenant and the digest of its bytes, with a note of who has it."""

import hashlib
from collections.abc import Sequence

from toolbridge.errors import ToolbridgeError
from toolbridge.files.decoding import Decoded, decoded
from toolbridge.files.file import File
from toolbridge.records import base, limits
from toolbridge.records.files import FileRef, FileUser
from toolbridge.records.tenants import tag_of, tenant_of

from .objects import Store


def files_folder(tenant: str | None) -> str:
    return f"files/{tag_of(tenant)}" if tenant else "files"


def _folder_of(store: Store) -> str:
    return files_folder(tenant_of(store.user.workflow_id))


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
    digest, folder = hashlib.sha256(data).hexdigest(), _folder_of(store)
    users = f"{folder}/users/{digest}"
    if await store.has(f"{folder}/{digest}") and not await store.names(users):
        await store.put(f"{users}/earlier", FileUser().to_json())  # formats 1 and 2 did not note who had it
    await store.put(f"{users}/{base.digest(store.user.workflow_id)[:32]}", store.user.to_json())
    await store.put(f"{folder}/{digest}", data)  # even if it is there, so that its age starts again
    return digest


async def load_file(store: Store, digest: str) -> bytes | None:
    """`None` if it is gone, or is no longer what was saved."""
    data = await store.get(f"{_folder_of(store)}/{digest}")
    return data if data is not None and hashlib.sha256(data).hexdigest() == digest else None
