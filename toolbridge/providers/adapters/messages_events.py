"""Putting a streamed Anthropic message back together."""

from collections import defaultdict
from collections.abc import AsyncGenerator
from typing import Any

from ..failures import VendorError
from ..wire_json import Json
from .reply import Reply

_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


async def assemble(events: AsyncGenerator[Any, None], reply: Reply) -> Json:
    """The whole message. A tool's input stays as the model wrote it, in its block's `partial_json`."""
    message: Json = {}
    usage: Json = {}
    blocks: dict[int, Json] = {}
    pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
    stopped = False
    async for event in events:
        if event.get("error"):
            raise VendorError(event)
        match event.get("type"):
            case "message_start":
                reply.recognised = True
                usage |= event["message"].get("usage") or {}
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                index, delta = event["index"], event["delta"]
                if name := _FIELDS.get(delta["type"]):
                    pieces[index, name].append(delta[name])
                    reply.show(delta.get("text"))
                elif delta["type"] == "signature_delta":
                    blocks[index]["signature"] = delta["signature"]
                elif delta["type"] == "citations_delta":
                    blocks[index]["citations"] = [*(blocks[index].get("citations") or []), delta["citation"]]
            case "message_delta":
                message |= event["delta"]
                # These counts are running totals, so they replace the earlier ones.
                usage |= {
                    key: count for key, count in (event.get("usage") or {}).items() if count is not None
                }
            case "message_stop":
                stopped = True
    if not stopped:
        raise reply.unfinished()
    for (index, name), parts in pieces.items():
        blocks[index][name] = blocks[index].get(name, "") + "".join(parts)
    return {**message, "usage": usage, "content": list(blocks.values())}
