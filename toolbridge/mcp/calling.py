"""One call to an MCP tool, and what its outcome proves."""

from collections.abc import Callable
from typing import cast

from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError

from toolbridge.records.base import Arguments
from toolbridge.records.calls import Policy
from toolbridge.tools.context import ToolContext, ToolError

from .server import Server, Unreached

_KEY_META = "toolbridge/idempotency-key"


class McpToolFailed(Exception):
    """The server reported an error, which it can do after the effect as well as before."""


async def call_tool(
    server: Server,
    name: str,
    args: Arguments,
    ctx: ToolContext,
    policy: Policy,
    refused: Callable[[str, str], bool] | None,
) -> object:
    is_read = policy.effect == "read"
    meta = cast(types.RequestParamsMeta, {_KEY_META: ctx.idempotency_key})  # an open map, which mypy closes
    try:
        # Connecting gives up well before the tool's timeout, which would leave the call in doubt.
        async with server.reached(policy.timeout.total_seconds() / 2) as client:
            result = await client.call_tool(name, args, meta=meta)
    except Unreached as error:
        if is_read:
            raise  # so that it is retried
        raise ToolError(f"Not run. {error}") from None
    except (ConnectionClosedError, RequestTimeoutError):
        raise
    except MCPError as error:
        fault = error.message
    else:
        text = "\n".join(map(_text_of, result.content))
        if not result.is_error:
            return text or ("" if result.structured_content is None else result.structured_content)
        fault = text
    if is_read or (refused and refused(name, fault) is True):
        raise ToolError(fault)
    raise McpToolFailed(fault)


def _text_of(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ResourceLink(uri=uri):
            return f"[Resource: {uri}]"
        case _:
            return f"[The server also sent {block.type} content, which cannot be shown.]"
