"""Reading an HTTP response as JSON events.

The SDKs' own readers fail on empty frames, drop `error:` lines and hide whether `[DONE]` came.
"""

import asyncio
import codecs
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

import httpx2

from ..failures import VendorError, json_or_text
from ..reply import Reply

_DRAIN_SECONDS = 0.5
_KEEP_ALIVES = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")


async def events_of(response: httpx2.Response, reply: Reply, *, streamed: bool) -> AsyncGenerator[Any, None]:
    """The events of a stream, or else the one whole reply. Closes the response."""
    reply.note_credentials(response.request.headers)
    try:
        if not response.is_success:
            raise VendorError(json_or_text(await response.aread()), response.status_code, response.headers)
        if not streamed:
            reply.last_read, reply.closed = await response.aread(), True
            yield json.loads(reply.last_read)
            return
        stream, chunks = _EventStream(reply), response.aiter_bytes()
        async for chunk in chunks:
            reply.heard_at = time.monotonic()
            for event in stream.feed(chunk):
                yield event
            if reply.closed:
                await _drain(chunks)
                return
        for event in stream.finish():
            yield event
    finally:
        await response.aclose()


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    """Only so that the connection can be used again. The turn is whole, whatever the server does now."""
    with suppress(Exception):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in chunks:
                pass


class _EventStream:
    """Server-sent events, parsed as their bytes arrive."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._unfinished_line = b""
        self._name = b""
        self._data: list[bytes] = []
        self._stray_lines: list[bytes] = []
        self._had_events = False

    def feed(self, chunk: bytes) -> Iterator[Any]:
        lines = (self._unfinished_line + chunk).splitlines(keepends=True)
        self._unfinished_line = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif not line.isspace():
                self._read_field(line.removeprefix(codecs.BOM_UTF8))
            elif event := self._end_frame():
                yield event

    def finish(self) -> Iterator[Any]:
        with suppress(ValueError):  # the last frame may lack only its blank line, or may have been cut
            yield from self.feed(b"\n\n")
        stray = b"".join(self._stray_lines)
        match json_or_text(stray):
            case {"error": _} | [{"error": _}] as body:  # Gemini ends a stream with one as plain JSON
                raise VendorError(body)
        if stray and not self._had_events and not b"data".startswith(stray.strip()):
            self._reply.last_read = stray
            raise ValueError("it is not an event stream")

    def _read_field(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        match field.rstrip():
            case b"data":
                self._data.append(value)
            case b"event":
                self._name = value.strip()
            case b"error":
                raise VendorError(json_or_text(value))
            case b"" | b"id" | b"retry":
                pass
            case _:
                self._stray_lines.append(line)

    def _end_frame(self) -> Any:
        name, data = self._name, b"".join(self._data).strip()
        self._name, self._data = b"", []
        if not data or name in _KEEP_ALIVES or self._reply.closed:
            return None
        if data == b"[DONE]":
            self._reply.closed = True
            return None
        self._reply.last_read, self._had_events = data, True
        if name == b"error" and not isinstance(error := json_or_text(data), dict):
            raise VendorError(error)
        event = json.loads(data.decode())
        is_bare_error = "error" not in event and (name == b"error" or event.get("object") == "error")
        return {"error": event} if is_bare_error else event
