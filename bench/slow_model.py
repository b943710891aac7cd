"""A Chat Completions server that streams 25 chunks a second.

Told `seconds=N`, each turn takes that long. Told `and pay` too, the first ends by calling that tool, and told
`and delegate`, by handing that task to a sub-agent.
The path `/N/v1` gives every turn N seconds, and `GET /` says how many turns have been asked for.
"""

import asyncio
import json
import re
from contextlib import suppress
from typing import Any

CHUNKS_A_SECOND = 25
_asked = 0


def _frame(*chunks: dict[str, Any] | str) -> bytes:
    head = {"id": "reply", "created": 1, "model": "slow", "object": "chat.completion.chunk"}
    data = "".join(f"data: {c if isinstance(c, str) else json.dumps(head | c)}\n\n" for c in chunks).encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


def _delta(finish: str | None = None, **delta: object) -> dict[str, Any]:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


_WORD = _frame(_delta(content=" word"))
_USAGE = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}}
_CALLS = {
    b" and pay": {"name": "pay", "arguments": "{}"},
    b" and delegate": {"name": "specialist", "arguments": '{"task": "seconds=2 and pay"}'},
}


async def _stream(request: bytes, writer: asyncio.StreamWriter) -> None:
    told = re.search(rb"(?:seconds=|post /)([\d.]+)", request)
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    writer.write(_frame(_delta(role="assistant", content="Read 0.")))
    loop = asyncio.get_running_loop()
    began = loop.time()
    for number in range(round(float(told[1]) * CHUNKS_A_SECOND) if told else 0):
        await asyncio.sleep(began + number / CHUNKS_A_SECOND - loop.time())
        writer.write(_WORD)
        await writer.drain()
    calls = [
        {"index": 0, "id": "call_1", "type": "function", "function": function}
        for words, function in _CALLS.items()
        if words in request and b"tool_call_id" not in request
    ]
    last = _delta("tool_calls", tool_calls=calls) if calls else _delta("stop")
    writer.write(_frame(last, _USAGE, "[DONE]") + b"0\r\n\r\n")


async def _converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    global _asked
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := (await reader.readuntil(b"\r\n\r\n")).lower():
            if length := re.search(rb"content-length: (\d+)", head):
                _asked += 1
                await _stream(head + await reader.readexactly(int(length[1])), writer)
            else:
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n%9d" % _asked)
    writer.close()


async def main() -> None:
    server = await asyncio.start_server(_converse, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
