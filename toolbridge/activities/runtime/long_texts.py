"""Cutting a long result, and the built-in tool with which a model reads the rest."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from itertools import islice
from typing import Annotated

from pydantic import Field
from temporalio import activity

from toolbridge.errors import StoreFailed
from toolbridge.records import limits, names
from toolbridge.records.long_texts import LongText, beginning
from toolbridge.records.tasks import ResultTask, ToolTask
from toolbridge.records.text import cut
from toolbridge.store.files import load_file, save_bytes
from toolbridge.store.objects import Store
from toolbridge.tools.context import ToolError
from toolbridge.tools.tool import AnyTool, tool

_MATCHES, _CHARS_AROUND = 20, 200


async def shortened(
    store: Store | None, task: ToolTask | ResultTask, text: str
) -> tuple[str, LongText | None]:
    """What the model is shown of a text that has passed the guard, and the whole if that is more."""
    shown = task.max_result_chars
    if len(text) <= shown:
        return text, None
    whole = LongText.of(task.tool, text)
    if store and len(data := text.encode()) <= limits.FILE_BYTES:
        with suppress(StoreFailed):  # the effect has happened, so its result must not wait for the store
            whole.digest, whole.text = await save_bytes(store, data), None
    if whole.text is not None:
        whole.text = text[: min(task.max_kept_chars or 0, limits.REPORT_CHARS - shown)]
        if len(whole.text) <= shown:
            return cut(text, shown), None
    return beginning(text, shown, whole), whole


def reading_tool(store: Callable[[], Store | None]) -> AnyTool:
    @tool(name=names.READ_TOOL, effect="read", max_result_chars=2 * limits.SHOWN_CHARS)
    async def read(
        id: Annotated[str, Field(max_length=100, description="From the note at the end of the cut text.")],
        start: Annotated[int, Field(ge=0, description="How many characters to skip.")] = 0,
        length: Annotated[int, Field(ge=1, le=limits.SHOWN_CHARS, description="How many to read.")] = 10_000,
        search: Annotated[str, Field(max_length=200, description="Exact words to find, in any case.")] = "",
    ) -> str:
        """Read more of a result or a file that was cut. With `search`, get the passages that match."""
        text = await _text_of(store(), id)
        if start >= len(text):
            raise ToolError(f"It has only {len(text):,} characters.")
        return _matches(text, search, start) if search else _passage(text, start, start + length)

    return read


async def _text_of(store: Store | None, id: str) -> str:
    """The run is asked, so that a model can read only what its own run was given."""
    info = activity.info()
    run = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
    whole = await run.query("long_text", id, result_type=LongText | None, rpc_timeout=timedelta(seconds=20))  # type: ignore[arg-type]
    if whole and whole.text is not None:
        return str(whole.text)
    if whole and store and (data := await load_file(store, whole.digest)) is not None:
        return data.decode()
    raise ToolError(f"No text with the id {id!r} is kept. Check the id; an old text may have been removed.")


def _passage(text: str, start: int, end: int) -> str:
    end = min(end, len(text))
    return f"[Characters {start} to {end} of {len(text)}]\n{text[start:end]}"


def _matches(text: str, words: str, start: int) -> str:
    found = list(islice(re.compile(re.escape(words), re.IGNORECASE).finditer(text, start), _MATCHES + 1))
    passages = [
        _passage(text, max(match.start() - _CHARS_AROUND, 0), match.end() + _CHARS_AROUND)
        for match in found[:_MATCHES]
    ]
    if len(found) > _MATCHES:
        passages.append(f"[There are more. Search again with start={found[-1].start()}.]")
    return "\n".join(passages) or f"[No match in characters {start} to {len(text)}.]"
