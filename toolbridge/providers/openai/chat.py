"""Chat Completions, as DeepSeek and other compatible servers speak it."""

import json
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from ..adapter import Adapter, Transport
from ..base import Brief
from ..endpoint import Endpoint
from ..failures import VendorError
from ..history import CallIds, Heard, History, Turn, flagged_text
from ..repair import repaired
from ..reply import Reply, cut_short
from ..wire_json import Json, history_argument_text, parse_arguments
from .chat_dialects import FOREIGN_SIGNATURE, STOPS, Dialect, mistral_id, state_of
from .chat_message import ThinkingFilter, assemble, text_of, without_thinking
from .client import note_usage, openai_transport


class Chat(Adapter):
    native_holds_calls = False  # only the server's own fields; the transcript has the rest
    results_hold_files = False

    def __init__(self, endpoint: Endpoint, brief: Brief) -> None:
        super().__init__(endpoint, brief)
        self._dialect = Dialect.named_by(f"{endpoint.url} {endpoint.model_id}")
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

    @staticmethod
    def connect(endpoint: Endpoint) -> Transport:
        return openai_transport(endpoint, "/chat/completions")

    def request(self, history: History, tool_choice: str, reply: Reply) -> Json:
        messages: list[Json] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        call_ids = CallIds()
        for entry in history:
            if isinstance(entry, Turn):
                messages += self._turn(entry, call_ids)
                continue
            if self._dialect is Dialect.MISTRAL and messages and messages[-1]["role"] == "tool":
                messages.append({"role": "assistant", "content": "OK"})  # only the model may follow a tool
            messages.append({"role": "user", "content": _content(entry)})
        body = {**self._fixed, "messages": messages}
        if self.brief.tools and tool_choice != "auto":
            named = {"type": "function", "function": {"name": self.names.wire(tool_choice)}}
            body["tool_choice"] = tool_choice if tool_choice in ("none", "required") else named
        return body

    def _turn(self, turn: Turn, call_ids: CallIds) -> list[Json]:
        native = turn.native(self.binding)
        ids, _ = call_ids.choose(turn, native=native is not None)
        if self._dialect is Dialect.MISTRAL:
            ids = list(map(mistral_id, ids))
        message = {"role": "assistant", "content": turn.text or None, **state_of(native or {})}
        if self.endpoint.vendor == "deepseek":
            message.setdefault("reasoning_content", "")  # demanded even of another model's turn
        if ids:
            states = list(map(state_of, (native or {}).get("tool_calls") or [{}] * len(ids)))
            if self._dialect is Dialect.GEMINI and native is None:
                states[0] = FOREIGN_SIGNATURE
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

    async def exchange(self, transport: Transport, history: History, tool_choice: str, reply: Reply) -> None:
        spoken = self._dialect
        try:
            await super().exchange(transport, history, tool_choice, reply)
        except VendorError as error:
            if _recover_call(error, reply):
                return
            demanded = Dialect.complaining(error.message)
            if spoken or not demanded:
                raise
            self._dialect = demanded
            await self.exchange(transport, history, tool_choice, reply)

    async def read(self, events: AsyncGenerator[Any, None], reply: Reply) -> None:
        pieces, reason, usage = await self._gather(events, reply)
        message = assemble(pieces) if self.endpoint.stream or not pieces else pieces[0]
        calls = message.get("tool_calls") or []
        for call in calls:
            reply.add_call(call.get("id"), call["function"].get("name"), call["function"].get("arguments"))
        reply.text = message.get("refusal") or without_thinking(message.get("content", ""))
        reply.native = state_of(message)
        if any(states := [state_of(call) for call in calls]):
            reply.native["tool_calls"] = states
        if not reason and reply.closed and pieces:
            _note_usage(usage, reply)
            reason = self._unspoken_reason(reply)
        reply.stop_for(reason, STOPS)
        if message.get("refusal"):
            reply.stop = "refused"

    async def _gather(self, events: AsyncGenerator[Any, None], reply: Reply) -> tuple[list[Json], str, Json]:
        """The message's pieces, the finish reason, and the last usage that was reported."""
        pieces: list[Json] = []
        usage: Json = {}
        reason, thinking = "", ThinkingFilter()
        async for chunk in events:
            reply.recognised |= "choices" in chunk
            choice = _first_choice(chunk)
            # A later "stop" does not undo "length".
            if (given := choice.get("finish_reason")) and (not reason or STOPS.get(reason) == "done"):
                reason = given.lower()
            if counts := chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage"):
                usage = counts
                if reason:  # any earlier count may be a running one
                    _note_usage(usage, reply)
            if error := chunk.get("error") or choice.get("error"):
                raise VendorError(error)
            if piece := choice.get("delta" if self.endpoint.stream else "message"):
                piece["content"] = text_of(piece.get("content"))
                pieces.append(piece)
                if self.endpoint.stream:
                    reply.show(thinking.shown(piece["content"]))
        return pieces, reason, usage

    def _unspoken_reason(self, reply: Reply) -> str:
        """Why a turn ended that gave no reason. A gateway can send `[DONE]` after a stream that was cut."""
        most = self._fixed.get("max_tokens") or self._fixed.get("max_completion_tokens")
        if reply.usage and most and reply.usage.output_tokens >= most:
            return "length"
        with_parameters = {
            self.names.wire(tool.name) for tool, form in self.exports if form.schema["properties"]
        }
        for call in reply.calls if self.endpoint.stream else ():
            arguments = parse_arguments(repaired(call.arguments))
            awaited = not arguments and call.name in with_parameters and not reply.usage
            if arguments is None or awaited:
                raise cut_short()
        return "stop"


def _content(heard: Heard) -> str | list[Json]:
    parts = [
        {"type": "image_url", "image_url": {"url": file.data_url}}
        if file.is_image
        else {"type": "file", "file": {"filename": file.name, "file_data": file.data_url}}
        for file in heard.media
    ]
    return [{"type": "text", "text": heard.text}, *parts] if parts else heard.text


def _first_choice(chunk: Json) -> Json:
    return next((choice for choice in chunk.get("choices") or () if not choice.get("index")), {})


def _note_usage(counts: Json, reply: Reply) -> None:
    note_usage(counts, reply, "prompt_tokens", "completion_tokens")


def _recover_call(failure: VendorError, reply: Reply) -> bool:
    """Groq answers 400 to arguments that miss the schema. As a call, they get our own explanation."""
    if failure.error.get("code") == "tool_use_failed":
        with suppress(ValueError, TypeError, RecursionError):
            match json.loads(failure.error.get("failed_generation", "")):
                case {"name": str(name), "arguments": arguments}:
                    reply.add_call("", name, arguments)
                    return True
    return False
