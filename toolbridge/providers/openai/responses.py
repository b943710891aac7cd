"""OpenAI's Responses API, with nothing stored at OpenAI."""

from collections.abc import AsyncGenerator
from typing import Any

from ..adapter import Adapter, Transport
from ..base import Brief
from ..endpoint import Endpoint
from ..failures import VendorError
from ..history import CallIds, Heard, History, Media, Turn, flagged_text
from ..reply import Reply, Stop
from ..wire_json import Json, history_argument_text, parse_arguments
from .client import note_usage, openai_transport

_STOPS: dict[str, Stop] = {"completed": "done", "incomplete": "truncated"}
_TERMINALS = ("response.completed", "response.incomplete", "response.failed")
_POLICY_CODES = ("bio_policy", "misalignment_policy_violation")


class Responses(Adapter):
    def __init__(self, endpoint: Endpoint, brief: Brief) -> None:
        super().__init__(endpoint, brief)
        # `strict` is always sent: without it the server may choose strict, and the model invents values.
        tools = [
            {"type": "function", **function, "strict": strict}
            for function, strict in self.declarations("parameters")
        ]
        self._fixed = self.with_extra(
            {
                "model": endpoint.model_id,
                "stream": endpoint.stream,
                "store": False,
                "include": ["reasoning.encrypted_content"],
                "prompt_cache_key": self.binding,
                "max_output_tokens": endpoint.max_output_tokens,
                "instructions": self.instructions or None,
                "tools": tools or None,
                "parallel_tool_calls": False if tools and not brief.parallel_calls else None,
            }
        )

    @staticmethod
    def connect(endpoint: Endpoint) -> Transport:
        return openai_transport(endpoint, "/responses")

    def request(self, history: History, tool_choice: str, reply: Reply) -> Json:
        items: list[Json] = []
        call_ids = CallIds()
        for entry in history:
            items += (
                [{"role": "user", "content": _content(entry.text, entry.media)}]
                if isinstance(entry, Heard)
                else self._turn(entry, call_ids)
            )
        body = {**self._fixed, "input": items}
        if self.brief.tools:
            named = {"type": "function", "name": self.names.wire(tool_choice)}
            body["tool_choice"] = tool_choice if tool_choice in ("auto", "none", "required") else named
        return body

    def _turn(self, turn: Turn, call_ids: CallIds) -> list[Json]:
        items = turn.native(self.binding)
        ids, kept = call_ids.choose(turn, native=items is not None)
        if not kept:
            items = [{"type": "message", "role": "assistant", "content": turn.text}] if turn.text else []
            items += [
                {
                    "type": "function_call",
                    "call_id": i,
                    "name": name,
                    "arguments": history_argument_text(text),
                }
                for i, name, text in self.wire_calls(turn, ids)
            ]
        outputs = [
            {
                "type": "function_call_output",
                "call_id": call_id,
                "output": _content(flagged_text(result), turn.media.get(result.call_id, [])),
            }
            for call_id, result in zip(ids, turn.results, strict=True)
        ]
        return [*items, *outputs]

    async def read(self, events: AsyncGenerator[Any, None], reply: Reply) -> None:
        response = None
        finished_items = []
        async for event in events:
            kind = event.get("type") or ""
            reply.recognised |= kind.startswith("response.")
            if not self.endpoint.stream:
                response = event
            elif kind == "response.output_text.delta":
                reply.show(event["delta"])
            elif kind == "response.output_item.done":
                finished_items.append(event["item"])
            elif kind in _TERMINALS:
                response = {**event["response"], "status": kind.removeprefix("response.")}
            elif kind == "error" or event.get("error"):
                raise VendorError(event)
        if response is None:
            raise reply.unfinished()
        note_usage(response.get("usage") or {}, reply, "input_tokens", "output_tokens")
        if error := response.get("error"):
            if error.get("code") not in _POLICY_CODES:
                raise VendorError(error)
            reply.stop = "refused"
            return
        reply.stop_for(response.get("status"), _STOPS)
        _read_items(response.get("output") or finished_items, reply)
        if (response.get("incomplete_details") or {}).get("reason") == "content_filter":
            reply.stop = "refused"


def _content(text: str, media: list[Media]) -> str | list[Json]:
    parts = [
        {"type": "input_image", "image_url": file.data_url, "detail": "auto"}
        if file.is_image
        else {"type": "input_file", "filename": file.name, "file_data": file.data_url}
        for file in media
    ]
    return [{"type": "input_text", "text": text}, *parts] if parts else text


def _read_items(items: list[Json], reply: Reply) -> None:
    for item in items:
        if item["type"] == "function_call":
            reply.add_call(item.get("call_id"), item.get("name"), item.get("arguments"))
        if item.get("status") == "incomplete":
            reply.stop = "truncated"
    messages = [item for item in items if item["type"] == "message"]
    if any(part["type"] == "refusal" for message in messages for part in message["content"]):
        reply.stop = "refused"
    # Commentary that comes before a final answer is not part of it.
    answers = [message for message in messages if message.get("phase") == "final_answer"] or messages
    reply.text = "\n\n".join(
        "".join(part.get("text") or part.get("refusal") or "" for part in message["content"])
        for message in answers
    )
    if items and items[-1]["type"] != "reasoning" and all(map(_can_go_back, items)):
        reply.native = items


def _can_go_back(item: Json) -> bool:
    if item["type"] == "reasoning":  # nothing is stored, so there is nothing for its ID to refer to
        return bool(item.get("encrypted_content"))
    if item["type"] == "function_call":
        return isinstance(item.get("arguments"), str) and parse_arguments(item["arguments"]) is not None
    return True
