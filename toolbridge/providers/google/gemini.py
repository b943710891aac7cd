"""Gemini's generateContent API."""

import base64
import re
from collections.abc import AsyncGenerator
from itertools import groupby
from typing import Any

from toolbridge.records.text import compact_json
from toolbridge.records.usage import Usage

from ..adapter import Adapter, Transport
from ..base import Brief, ModelError
from ..endpoint import Endpoint
from ..failures import VendorError
from ..history import CallIds, Heard, History, Media, Turn, result_text
from ..reply import Reply, Stop, counted
from ..wire_json import Json, history_arguments

_BLOCKED = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"),
    *("ESCALATION", "IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_STOPS: dict[str, Stop] = {
    "STOP": "done",
    "MAX_TOKENS": "truncated",
    "CONTINUATION": "truncated",
    **dict.fromkeys(_BLOCKED, "refused"),
}
_HOPELESS = ("MISSING_THOUGHT_SIGNATURE", "PUP_LIMITED_DISABLED")
# What Gemini accepts in place of a signature on a call that it did not make.
_FOREIGN_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()


class Gemini(Adapter):
    def __init__(self, endpoint: Endpoint, brief: Brief) -> None:
        super().__init__(endpoint, brief)
        self.results_hold_files = not re.search(r"gemini-[12]\b", endpoint.model_id)
        functions = [function for function, _ in self.declarations("parametersJsonSchema")]
        unforced = "VALIDATED" if any(tool.strict for tool in brief.tools) else "AUTO"
        self._modes = {"auto": unforced, "none": "NONE", "required": "ANY"}
        tokens = endpoint.max_output_tokens
        self._fixed = self.with_extra(
            {
                "generationConfig": {"maxOutputTokens": tokens} if tokens else None,
                "systemInstruction": {"parts": [{"text": self.instructions}]} if self.instructions else None,
                "tools": [{"functionDeclarations": functions}] if functions else None,
            }
        )

    @staticmethod
    def connect(endpoint: Endpoint) -> Transport:
        if endpoint.client:  # each loads an SDK, which takes a second
            from .sdk_transport import GeminiSdkTransport

            return GeminiSdkTransport(endpoint)
        from .http_transport import GeminiHttpTransport

        return GeminiHttpTransport(endpoint)

    def request(self, history: History, tool_choice: str, reply: Reply) -> Json:
        contents: list[Json] = []
        call_ids = CallIds(r"[!-~]{0,64}")  # Gemini's own calls may have no ID
        for entry in history:
            if isinstance(entry, Heard):
                contents.append({"role": "user", "parts": [{"text": entry.text}, *_inline(entry.media)]})
            else:
                contents += self._turn(entry, call_ids)
        body = {**self._fixed, "contents": contents}
        if self.brief.tools:
            named = {"mode": "ANY", "allowedFunctionNames": [self.names.wire(tool_choice)]}
            config = {"mode": self._modes[tool_choice]} if tool_choice in self._modes else named
            body["toolConfig"] = {"functionCallingConfig": config}
        return body

    def _turn(self, turn: Turn, call_ids: CallIds) -> list[Json]:
        parts = turn.native(self.binding)
        ids, kept = call_ids.choose(turn, native=parts is not None)
        calls = self.wire_calls(turn, ids)
        if not kept and self.endpoint.platform == "vertex":  # its own calls have no IDs
            calls = [("", name, arguments) for _, name, arguments in calls]
        labels = [{"id": call_id, "name": name} if call_id else {"name": name} for call_id, name, _ in calls]
        if not kept:
            parts = [
                {"functionCall": {**label, "args": history_arguments(arguments)}}
                for label, (_, _, arguments) in zip(labels, calls, strict=True)
            ]
            if parts:
                parts[0]["thoughtSignature"] = _FOREIGN_SIGNATURE
            if turn.text:
                parts.insert(0, {"text": turn.text})
        answers: list[Json] = [
            {"functionResponse": {**label, "response": {"error" if r.is_error else "output": result_text(r)}}}
            for label, r in zip(labels, turn.results, strict=True)
        ]
        for answer, result in zip(answers, turn.results, strict=True):
            if result.call_id in turn.media:
                answer["functionResponse"]["parts"] = _inline(turn.media[result.call_id])
        said = {"role": "model", "parts": parts}
        return [said, {"role": "user", "parts": answers}] if answers else [said]

    async def read(self, events: AsyncGenerator[Any, None], reply: Reply) -> None:
        parts: list[Json] = []
        usage: Json = {}
        reason = blocked = None
        async for chunk in events:
            if chunk.get("error"):
                raise VendorError(chunk)
            reply.recognised |= "candidates" in chunk or "usageMetadata" in chunk
            usage = chunk.get("usageMetadata") or usage
            blocked = (chunk.get("promptFeedback") or {}).get("blockReason") or blocked
            candidate: Json = next(
                (each for each in chunk.get("candidates") or () if not each.get("index")), {}
            )
            reason = candidate.get("finishReason") or reason
            for part in (candidate.get("content") or {}).get("parts") or ():
                parts.append(part)
                if self.endpoint.stream and not part.get("thought"):
                    reply.show(part.get("text"))
        if reason or blocked:
            reply.usage = _usage(usage)
        if reason in _HOPELESS:
            raise ModelError(f"the turn failed with stop reason {reason}", "final", billed=True)
        reply.stop_for("SAFETY" if blocked else reason, _STOPS)
        reply.text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
        for call in (part["functionCall"] for part in parts if "functionCall" in part):
            reply.add_call(call.get("id"), call.get("name"), compact_json(call.get("args", {})))
        reply.native = _tidied(parts) or None


def _inline(media: list[Media]) -> list[Json]:
    return [{"inlineData": {"mimeType": file.media_type, "data": file.base64}} for file in media]


def _tidied(parts: list[Json]) -> list[Json]:
    """Join a stream's scraps of plain text, and drop empty ones. A signed part stays as it is."""
    tidy: list[Json] = []
    for is_plain_text, run in groupby(parts, key=lambda part: part.keys() <= {"text"}):
        if not is_plain_text:
            tidy += run
        elif text := "".join(part.get("text", "") for part in run):
            tidy.append({"text": text})
    return tidy


def _usage(usage: Json) -> Usage | None:
    if "promptTokenCount" not in usage:
        return None
    return counted(
        prompt=usage["promptTokenCount"] + usage.get("toolUsePromptTokenCount", 0),
        output=usage.get("candidatesTokenCount", 0) + usage.get("thoughtsTokenCount", 0),
        cached=usage.get("cachedContentTokenCount"),
    )
