"""Anthropic's Messages API."""

import hashlib
from collections import defaultdict
from collections.abc import AsyncGenerator
from typing import Any

import anthropic

from toolbridge.records.text import compact_json

from ..adapter import BINDING_CHARS, Adapter, Transport
from ..base import Brief, ModelError
from ..endpoint import Endpoint
from ..failures import VendorError
from ..history import CallIds, Heard, History, Media, Turn, is_blank, result_text
from ..objections import thinking_type
from ..reply import Reply, Stop, counted, hour_writes
from ..transport.stainless import BedrockStreamTransport, StainlessTransport, client_options
from ..wire_json import Json, encode, history_arguments

_STOPS: dict[str, Stop] = {
    "end_turn": "done",
    "stop_sequence": "done",
    "tool_use": "done",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "refusal": "refused",
}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_THINKING = ("thinking", "redacted_thinking")
_DEFAULT_MAX_TOKENS = 16_384  # the field is mandatory, and thinking counts towards it
_MOST_PAUSES = 8
_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class _Paused(Exception):
    """The vendor wants the unfinished turn sent back before it goes on."""


class Messages(Adapter):
    def __init__(self, endpoint: Endpoint, brief: Brief) -> None:
        super().__init__(endpoint, brief)
        tools = [
            {**tool, "strict": True} if strict else tool for tool, strict in self.declarations("input_schema")
        ]
        system: list[Json] = [{"type": "text", "text": self.instructions}] if self.instructions else []
        self._fixed = self.with_extra(
            {
                "model": endpoint.model_id,
                "stream": endpoint.stream,
                "max_tokens": endpoint.max_output_tokens or _DEFAULT_MAX_TOKENS,
                "cache_control": {"type": "ephemeral"},
                "tools": tools or None,
                "system": system or None,
            }
        )
        # The breakpoint above follows the conversation. This one lets runs share tools and instructions.
        if (shared := system or tools) and "cache_control" in self._fixed:
            shared[-1]["cache_control"] = self._fixed["cache_control"]

    @staticmethod
    def connect(endpoint: Endpoint) -> Transport:
        client = endpoint.client or anthropic.AsyncAnthropic(**client_options(anthropic, endpoint))
        keyless = {} if endpoint.key or endpoint.client else {"X-Api-Key": anthropic.omit}
        binary = endpoint.stream and isinstance(client, anthropic.AsyncAnthropicBedrock)
        transport = BedrockStreamTransport if binary else StainlessTransport
        return transport(anthropic, client, endpoint, "/v1/messages", keyless)

    def request(self, history: History, tool_choice: str, reply: Reply) -> Json:
        messages, reply.binding = self._messages(history)
        body = {**self._fixed, "messages": messages}
        if self.brief.tools:
            body["tool_choice"] = self._choice(tool_choice)
        if thinking_type(self.endpoint) == "enabled" and _continues_without_thinking(messages):
            del body["thinking"]
        if self.endpoint.platform and "cache_control" in body:  # the clouds take it only on a block
            messages[-1]["content"][-1]["cache_control"] = body.pop("cache_control")
        return body

    def _choice(self, tool_choice: str) -> Json:
        named = {"type": "tool", "name": self.names.wire(tool_choice)}
        choice: Json = {"type": _CHOICES[tool_choice]} if tool_choice in _CHOICES else named
        if not self.brief.parallel_calls and tool_choice != "none":
            choice["disable_parallel_tool_use"] = True
        return choice

    def _messages(self, history: History) -> tuple[list[Json], str]:
        """The messages, and the binding of the turn that will follow them.

        Thinking is signed together with all that precedes it, so here a binding covers the earlier
        messages too. A turn goes back in native form only if they are sent exactly as they were then.
        """
        messages: list[Json] = []
        call_ids = CallIds(r"[A-Za-z0-9_-]{1,64}")
        prefix = hashlib.sha256(self.binding.encode())
        heard: list[Json] = []

        def close_user_message() -> str:
            messages.append({"role": "user", "content": heard})
            prefix.update(encode(messages[-2:]))
            return prefix.hexdigest()[:BINDING_CHARS]

        for entry in history:
            if isinstance(entry, Heard):
                heard += _blocks(entry.text, entry.media)
            else:
                said, heard = self._turn(entry, close_user_message(), call_ids)
                messages.append({"role": "assistant", "content": said})
        return messages, close_user_message()

    def _turn(self, turn: Turn, binding: str, call_ids: CallIds) -> tuple[list[Json], list[Json]]:
        blocks = turn.native(binding)
        ids, kept = call_ids.choose(turn, native=blocks is not None)
        if not kept:
            blocks = [{"type": "text", "text": turn.text}] if turn.text else []
            blocks += [
                {"type": "tool_use", "id": call_id, "name": name, "input": history_arguments(arguments)}
                for call_id, name, arguments in self.wire_calls(turn, ids)
            ]
        return blocks, [
            {
                "type": "tool_result",
                "tool_use_id": i,
                "content": _blocks(result_text(result), turn.media[result.call_id])
                if result.files
                else result_text(result),
                "is_error": result.is_error,
            }
            for i, result in zip(ids, turn.results, strict=True)
        ]

    async def exchange(self, transport: Transport, history: History, tool_choice: str, reply: Reply) -> None:
        reply.native = []
        request = body = self.request(history, tool_choice, reply)
        for _ in range(_MOST_PAUSES + 1):
            try:
                return await self.send(transport, request, reply)
            except _Paused:
                unfinished = [{"role": "assistant", "content": reply.native}] if reply.native else []
                request = {**body, "messages": body["messages"] + unfinished}
        raise ModelError(
            f"the turn was still unfinished after {_MOST_PAUSES} pauses", "transient", persistent=True
        )

    async def read(self, events: AsyncGenerator[Any, None], reply: Reply) -> None:
        message = await _assemble(events, reply) if self.endpoint.stream else await anext(events)
        if message.get("error"):
            raise VendorError(message)
        _add_usage(message.get("usage") or {}, reply)
        for block in message["content"]:
            if block["type"] == "text":
                reply.text += block["text"]
                if is_blank(block["text"]):  # sent by the vendor, yet refused on the way back
                    continue
            if block["type"].endswith("tool_use"):  # the vendor's own tools too, which we do not run
                text = block.pop("partial_json", None) or compact_json(block.get("input", {}))
                block["input"] = history_arguments(text)
                if block["type"] == "tool_use":
                    reply.add_call(block.get("id"), block.get("name"), text)
            reply.native.append(block)
        if message.get("stop_reason") == "pause_turn":
            raise _Paused
        reply.stop_for(message.get("stop_reason"), _STOPS)
        if not reply.native or reply.native[-1]["type"] in _THINKING:  # no message may end in thinking
            reply.native = None


def _blocks(text: str, media: list[Media]) -> list[Json]:
    files: list[Json] = [
        {
            "type": "image" if file.is_image else "document",
            "source": {"type": "base64", "media_type": file.media_type, "data": file.base64},
        }
        for file in media
    ]
    return [{"type": "text", "text": text}, *files]


def _add_usage(usage: Json, reply: Reply) -> None:
    uncached = usage.get("input_tokens")
    cached, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
    prompt = None if uncached is None else uncached + cached + written
    used = counted(prompt=prompt, output=usage.get("output_tokens"), cached=cached, written=written)
    reply.usage = reply.usage + used if reply.usage and used else used
    if used:
        reply.hour_cache_write_tokens += hour_writes(usage.get("cache_creation") or {}, written)


def _continues_without_thinking(messages: list[Json]) -> bool:
    """Whether the tool loop under way began with no thinking, which rules out a thinking budget."""
    opening = None
    for position in range(len(messages) - 1, 0, -2):
        if messages[position]["content"][0]["type"] != "tool_result":
            break
        opening = messages[position - 1]
    return opening is not None and opening["content"][0]["type"] not in _THINKING


async def _assemble(events: AsyncGenerator[Any, None], reply: Reply) -> Json:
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
