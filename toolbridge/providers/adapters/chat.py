"""Chat Completions, as DeepSeek and other compatible servers speak it."""

import json
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from toolbridge.records.usage import Usage

from ..base import Brief
from ..endpoint import Endpoint
from ..failures import VendorError
from ..history import CallIds, History, Turn, flagged_text
from ..wire_json import Json, history_argument_text
from .adapter import Adapter
from .chat_deltas import assemble
from .openai_client import openai_transport
from .reply import Reply, Stop, counted

_STOPS: dict[str, Stop] = {
    "stop": "done",
    "eos": "done",
    "tool_calls": "done",
    "length": "truncated",
    "content_filter": "refused",
}
# Any other field of a message or a call is the server's own state, such as reasoning or a signature.
_STANDARD = {"role", "content", "refusal", "annotations", "tool_calls", "id", "index", "type", "function"}


class Chat(Adapter):
    native_holds_calls = False  # only the server's own fields; the transcript has the rest

    def __init__(self, endpoint: Endpoint, brief: Brief) -> None:
        super().__init__(endpoint, brief, openai_transport(endpoint, "/chat/completions"))
        tools = [
            {"type": "function", "function": {**function, "strict": True} if strict else function}
            for function, strict in self.declarations("parameters")
        ]
        self._fixed = self.with_extra(
            {
                "model": endpoint.model_id,
                "stream": endpoint.stream,
                "stream_options": {"include_usage": True} if endpoint.stream else None,
                "max_completion_tokens" if endpoint.is_openai else "max_tokens": endpoint.max_output_tokens,
                "tools": tools or None,
                "parallel_tool_calls": False if tools and not brief.parallel_calls else None,
            }
        )

    def request(self, history: History, tool_choice: str, reply: Reply) -> Json:
        messages: list[Json] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        call_ids = CallIds()
        for entry in history:
            if isinstance(entry, str):
                messages.append({"role": "user", "content": entry})
            else:
                messages += self._turn(entry, call_ids)
        body = {**self._fixed, "messages": messages}
        if self.brief.tools and tool_choice != "auto":
            named = {"type": "function", "function": {"name": self.names.wire(tool_choice)}}
            body["tool_choice"] = tool_choice if tool_choice in ("none", "required") else named
        return body

    def _turn(self, turn: Turn, call_ids: CallIds) -> list[Json]:
        native = turn.native(self.binding)
        ids, _ = call_ids.choose(turn, native=native is not None)
        message = {"role": "assistant", "content": turn.text or None, **(native or {})}
        if self.endpoint.vendor == "deepseek":
            message.setdefault("reasoning_content", "")  # demanded even of another model's turn
        if ids:
            states = message.get("tool_calls") or [{}] * len(ids)
            message["tool_calls"] = [
                {
                    "id": call_id,
                    "type": "function",
                    "function": {"name": name, "arguments": history_argument_text(arguments)},
                    **state,
                }
                for (call_id, name, arguments), state in zip(self.wire_calls(turn, ids), states, strict=True)
            ]
        results = zip(ids, turn.results, strict=True)
        return [
            message,
            *({"role": "tool", "tool_call_id": i, "content": flagged_text(r)} for i, r in results),
        ]

    async def exchange(self, body: Json, reply: Reply) -> None:
        try:
            await super().exchange(body, reply)
        except VendorError as error:
            if not _recover_call(error, reply):
                raise

    async def read(self, events: AsyncGenerator[Any, None], reply: Reply) -> None:
        pieces: list[Json] = []
        reason = None
        async for chunk in events:
            choice = _first_choice(chunk)
            if not reason or _STOPS.get(reason) == "done":  # a later "stop" does not undo "length"
                reason = choice.get("finish_reason") or reason
            if reason and chunk.get("usage"):  # any earlier count is a running one
                reply.usage = _usage(chunk["usage"])
            if error := chunk.get("error") or choice.get("error"):
                raise VendorError(error)
            if piece := choice.get("delta" if self.endpoint.stream else "message"):
                pieces.append(piece)
                if self.endpoint.stream:
                    reply.show(piece.get("content"))
        message = assemble(pieces) if self.endpoint.stream or not pieces else pieces[0]
        calls = message.get("tool_calls") or []
        for call in calls:
            reply.add_call(call.get("id"), call["function"].get("name"), call["function"].get("arguments"))
        reply.text = message.get("refusal") or message.get("content") or ""
        reply.native = _state(message)
        if any(states := [_state(call) for call in calls]):
            reply.native["tool_calls"] = states
        reply.stop_for(reason, _STOPS)
        if message.get("refusal"):
            reply.stop = "refused"


def _first_choice(chunk: Json) -> Json:
    return next((choice for choice in chunk.get("choices") or () if not choice.get("index")), {})


def _state(part: Json) -> Json:
    return {key: value for key, value in part.items() if key not in _STANDARD and value is not None}


def _usage(usage: Json) -> Usage | None:
    details = usage.get("prompt_tokens_details") or {}
    prompt, output, total = (usage.get(f"{part}_tokens") for part in ("prompt", "completion", "total"))
    if isinstance(prompt, int) and isinstance(output, int) and isinstance(total, int):
        output = max(output, total - prompt)  # some servers count reasoning only in the total
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    return counted(prompt=prompt, output=output, cached=cached, written=details.get("cache_write_tokens"))


def _recover_call(failure: VendorError, reply: Reply) -> bool:
    """Groq answers 400 to arguments that miss the schema. As a call, they get our own explanation."""
    if failure.error.get("code") == "tool_use_failed":
        with suppress(ValueError, TypeError, RecursionError):
            match json.loads(failure.error.get("failed_generation", "")):
                case {"name": str(name), "arguments": arguments}:
                    reply.add_call("", name, arguments)
                    return True
    return False
