"""An instant Chat Completions server. Told `turns=N`, it reads pages 1 to N and then answers."""

import asyncio
import json
import re
from contextlib import suppress
from typing import Any

_USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
_HEAD = {"id": "reply", "created": 1, "model": "instant"}


def _number_at(body: bytes, place: int) -> int:
    found = re.search(rb"\d+", body[place : place + 30]) if place >= 0 else None
    return int(found[0]) if found else 0


def _message(body: bytes) -> tuple[dict[str, Any], str]:
    """Searches the body and does not parse it, so that a long transcript costs next to nothing."""
    if b"You write the summary" in body[:500]:
        return {"role": "assistant", "content": "I read some pages."}, "stop"
    page = _number_at(body, body.rfind(b"This is page "))
    if page >= _number_at(body, body.find(b"turns=")):
        return {"role": "assistant", "content": f"Read {page}."}, "stop"
    function = {"name": "read", "arguments": json.dumps({"page": page + 1})}
    call = {"index": 0, "id": f"call_{page}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"


def _reply(body: bytes) -> tuple[str, str]:
    message, reason = _message(body)
    if b'"stream":true' not in body:
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return "application/json", json.dumps(
            {**_HEAD, "object": "chat.completion", "choices": [choice], "usage": _USAGE}
        )
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": message}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
        {"choices": [], "usage": _USAGE},
    ]
    events = [json.dumps({**_HEAD, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    return "text/event-stream", "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])


async def _converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := (await reader.readuntil(b"\r\n\r\n")).lower():
            kind, text = _reply(await reader.readexactly(_number_at(head, head.find(b"content-length:"))))
            headers = f"content-type: {kind}\r\ncontent-length: {len(text)}"
            writer.write(f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{text}".encode())
    writer.close()


async def main() -> None:
    server = await asyncio.start_server(_converse, "127.0.0.1", 0, limit=2**22)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
