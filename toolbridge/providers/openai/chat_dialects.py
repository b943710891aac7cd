"""How Chat Completions servers differ from OpenAI's own."""

import base64
import hashlib
import re
from enum import Enum
from typing import Self

from ..reply import Stop
from ..wire_json import Json

STOPS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "stop_sequence", "eos", "eos_token", "end", "end_turn", "end_of_turn"), "done"),
    **dict.fromkeys(("complete", "completed", "finish", "finished", "normal"), "done"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call"), "done"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "max_length", "token_limit"), "truncated"),
    **dict.fromkeys(("model_length", "model_context_window_exceeded"), "truncated"),
    **dict.fromkeys(("content_filter", "content_filtered", "guardrail_intervened", "refusal"), "refused"),
    **dict.fromkeys(("safety", "sensitive", "recitation", "blocklist", "prohibited_content"), "refused"),
}
# The fields of a message or a call that some server wants back. Others reject a field that they sent.
_STATE = {
    *("reasoning_content", "reasoning", "reasoning_details", "reasoning_opaque", "reasoning_text"),
    *("encrypted_content", "extra_content", "thinking_blocks", "provider_specific_fields"),
}
# What Gemini accepts in place of a signature on a call that it did not make.
FOREIGN_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class Dialect(Enum):
    """A server with rules of its own for history. Each has a pattern for its names and for its complaints."""

    MISTRAL = (
        "mistral|mixtral|ministral|magistral|codestral|devstral|pixtral",
        "role 'user' after role 'tool'|tool call id.{0,200}(length|must be).{0,5} 9",
    )
    GEMINI = ("gemini|generativelanguage", "missing a.{0,3}thought_signature")

    @classmethod
    def named_by(cls, name: str) -> Self | None:
        return next((each for each in cls if re.search(each.value[0], name, re.IGNORECASE)), None)

    @classmethod
    def complaining(cls, message: str) -> Self | None:
        """Behind a gateway, a model can have any name."""
        return next((each for each in cls if re.search(each.value[1], message, re.IGNORECASE)), None)


def state_of(part: Json) -> Json:
    return {key: value for key, value in part.items() if key in _STATE and value is not None}


def mistral_id(call_id: str) -> str:
    """Mistral takes only IDs of nine letters and digits."""
    if re.fullmatch("[A-Za-z0-9]{9}", call_id):
        return call_id
    return base64.b32encode(hashlib.sha256(call_id.encode()).digest())[:9].decode()
