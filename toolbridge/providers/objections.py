"""Requests that a model is known to reject, found before a run starts."""

from collections.abc import Iterator

from .base import Brief
from .endpoint import Endpoint
from .schemas.export import export
from .schemas.limits import anthropic_excesses


def objections(endpoint: Endpoint, brief: Brief, tool_choice: str) -> list[str]:
    found = [*_to_choice(endpoint, brief, tool_choice), *_to_tools(endpoint, brief)]
    return [f"{endpoint.vendor}:{endpoint.model_id} {objection}." for objection in found]


def thinking_type(endpoint: Endpoint) -> str | None:
    """The kind of thinking that `extra` asks of Anthropic or DeepSeek."""
    thinking = endpoint.extra.get("thinking")
    return thinking.get("type") if isinstance(thinking, dict) else None


def _to_choice(endpoint: Endpoint, brief: Brief, tool_choice: str) -> Iterator[str]:
    if tool_choice in ("auto", "none"):
        return
    forced = f"cannot take tool_choice={tool_choice!r}"
    thinking = thinking_type(endpoint)
    if not any(tool_choice in ("required", tool.name) for tool in brief.tools):
        yield f"{forced}: the agent has no such tool"
    elif endpoint.vendor == "anthropic" and "claude-sonnet-5-5" in endpoint.model_id:
        yield f"{forced}: it rejects a forced call. Use 'auto' or another model"
    elif endpoint.vendor == "anthropic" and thinking == "enabled":
        yield f"{forced} with a thinking budget. Use 'auto' or remove the budget"
    elif endpoint.vendor == "deepseek":
        thinks_by_default = endpoint.model_id.startswith(("deepseek-flash", "deepseek-reasoner"))
        if thinking == "enabled" or (thinks_by_default and thinking != "disabled"):
            yield f"{forced} while it thinks. Use 'auto' or extra={{'thinking': {{'type': 'disabled'}}}}"


def _to_tools(endpoint: Endpoint, brief: Brief) -> Iterator[str]:
    limit = (
        512 if endpoint.vendor == "google" else 128 if endpoint.vendor == "chat" and endpoint.is_openai else 0
    )
    if limit and len(brief.tools) > limit:
        yield f"takes at most {limit} tools, and the agent has {len(brief.tools)}"
    if endpoint.vendor == "anthropic":
        exports = (export(tool, "anthropic") for tool in brief.tools if tool.strict)
        yield from anthropic_excesses([exported.schema for exported in exports if exported.strict])
