"""The files that a tool reads and returns."""

import asyncio
from functools import partial

from toolbridge.errors import StoreFailed, ToolbridgeError
from toolbridge.files.file import File
from toolbridge.records import limits
from toolbridge.records.files import FileRef
from toolbridge.store.files import load_file, save_files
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
        elif store is None:
            lines.append("[A file is not shown: the worker has no TOOLBRIDGE_STORE.]")
        else:
            try:
                refs += await save_files(store, [part])
                lines.append(f"[File: {refs[-1].name}]")
            except ToolbridgeError as fault:
                why = "The store failed." if isinstance(fault, StoreFailed) else fault
                lines.append(f"[A file is not shown. {why}]")
    return "\n".join(lines), refs
