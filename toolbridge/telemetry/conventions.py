"""Records as the attributes of OpenTelemetry's GenAI conventions, version 1.41."""

from collections.abc import Sequence
from contextlib import suppress

from toolbridge.providers.model import Model
from toolbridge.records.messages import AssistantMessage, Message, ToolCall, ToolResult
from toolbridge.records.text import compact_json
from toolbridge.records.usage import Spend
from toolbridge.tools.arguments import InvalidArguments, parse

Attributes = dict[str, str | int | float | bool | list[str]]

SCHEMA_URL = "https://opentelemetry.io/schemas/1.41.0"
_PROVIDERS = {
    "google": "gcp.gemini",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
}
_FINISH_REASONS = {"refused": "content_filter", "truncated": "length", "over_limit": "length"}


def of_model(model: Model) -> Attributes:
    seller = model.platform or model.vendor
    return {"gen_ai.provider.name": _PROVIDERS.get(seller, seller), "gen_ai.request.model": model.id}


def of_spend(spend: Spend) -> Attributes:
    usage = spend.usage
    attributes: Attributes = {
        # The conventions count cached tokens as input too.
        "gen_ai.usage.input_tokens": usage.input_tokens + usage.cached_tokens + usage.cache_write_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
    }
    return attributes if spend.cost is None else attributes | {"toolbridge.cost": float(spend.cost)}


def finish_reason(message: AssistantMessage, stop: str) -> str:
    return _FINISH_REASONS.get(stop, "tool_call" if message.calls else "stop")


def of_input(messages: Sequence[Message]) -> Attributes:
    return {"gen_ai.input.messages": compact_json([_message(message) for message in messages])}


def of_output(message: AssistantMessage, stop: str) -> Attributes:
    output = _message(message) | {"finish_reason": finish_reason(message, stop)}
    return {"gen_ai.output.messages": compact_json([output])}


def of_instructions(text: str) -> Attributes:
    return {"gen_ai.system_instructions": compact_json([_text(text)])} if text else {}


def _message(message: Message) -> dict[str, object]:
    parts: list[object]
    if isinstance(message, ToolResult):
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": message.text}]
    else:
        parts = [_text(message.text)] if message.text else []
        parts += map(_call, message.calls if isinstance(message, AssistantMessage) else ())
    return {"role": message.role, "parts": parts}


def _text(text: str) -> object:
    return {"type": "text", "content": text}


def _call(call: ToolCall) -> object:
    arguments: object = call.arguments
    with suppress(InvalidArguments):
        arguments = parse(call.arguments)
    return {"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments}
