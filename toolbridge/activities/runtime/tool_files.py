"""The files that a tool reads and returns."""

import asyncio
from contextlib import suppress
from functools import partial

from toolbridge.errors import StoreFailed, ToolbridgeError
from toolbridge.files.decoding import Decoded, decoded
from toolbridge.files.file import File
from toolbridge.records import limits
from toolbridge.records.files import FileRef
from toolbridge.store.files import load_file, save_file
from toolbridge.store.objects import NO_STORE, Store
from toolbridge.tools import values
from toolbridge.tools.context import RunFile


def readable(store: Store | None, refs: list[FileRef]) -> tuple[RunFile, ...]:
    loop = asyncio.get_running_loop()
    return tuple(RunFile(r.name, r.media_type, r.size, partial(_read, store, r), loop) for r in refs)


async def _read(store: Store | None, ref: FileRef) -> bytes:
    if store is None:
        raise ToolbridgeError(NO_STORE)
    if (data := await load_file(store, ref.digest)) is None:
        raise FileNotFoundError(f"{ref.name!r} is not in the store.")
    return data


async def text_and_files(store: Store | None, result: object) -> tuple[str, list[FileRef]]:
    """Never raises: the effect has happened, whatever becomes of its files."""
    parts = list(result) if isinstance(result, list | tuple) else [result]
    if not any(isinstance(part, File) for part in parts):
        return values.render(result), []
    lines: list[str] = []
    refs: list[FileRef] = []
    for part in parts:
        if not isinstance(part, File):
            lines.append(values.render(part))
        elif len(refs) == limits.FILES_AT_ONCE:
            lines.append(f"[A file is not shown: a result can have {limits.FILES_AT_ONCE}.]")
        else:
            line, ref = await _attached(store, part)
            lines.append(line)
            refs += [ref] if ref else []
    return "\n".join(lines), refs


async def _attached(store: Store | None, file: File) -> tuple[str, FileRef | None]:
    """A file's text joins the result's own, so that the guard sees it. That needs no store."""
    try:
        read = await decoded(file)
    except ToolbridgeError as fault:
        return f"[A file is not shown. {fault}]", None
    ref, why = None, "the worker has no TOOLBRIDGE_STORE" if store is None else "the store failed"
    text = read.for_model.decode() if read.ref.is_text else None
    if text is not None:  # so that no model, not even a sub-agent's, gets it by a way round the guard
        read = Decoded(read.ref.model_copy(update={"scaled": None}), read.original, read.original)
    with suppress(StoreFailed):
        ref = await save_file(store, read) if store else None
    if text is not None:
        return f"[File: {read.ref.name}{read.ref.caveat and '.'}{read.ref.caveat}]\n{text}", ref
    if ref is None:
        return f"[The file {read.ref.name!r} is not shown: {why}.]", None
    return f"[{ref.warning or f'File: {ref.name}'}]", ref
