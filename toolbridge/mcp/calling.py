"""One call to an MCP tool, and what its outcome proves."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from typing import cast
from urllib.parse import unquote, urlsplit

from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError

from toolbridge.files.file import File
from toolbridge.records.base import Arguments
from toolbridge.records.calls import Policy
from toolbridge.records.text import compact_json
from toolbridge.tools.context import ToolContext, ToolError

from .server import Server, Unauthorised, Unreached
from .statuses import HttpFailure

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
    # The protocol allows any key in `_meta`, but the SDK's type lists only its own.
    meta = cast(types.RequestParamsMeta, {_KEY_META: ctx.idempotency_key})
    try:
        # Connecting gives up well before the tool's timeout, which would leave the call in doubt.
        async with server.reached(policy.timeout.total_seconds() / 2) as client:
            result = await client.call_tool(name, args, meta=meta)
    except Unreached as error:
        if is_read and not isinstance(error, Unauthorised):
            raise  # so that it is retried
        raise ToolError(f"Not run. {error}") from None
    except (ConnectionClosedError, RequestTimeoutError) as error:
        if (failure := HttpFailure.behind(error)) is None:
            raise
        if failure.unauthorised:
            raise ToolError(f"Not run. {Unauthorised(server.name, failure)}") from None
        if is_read:
            raise McpToolFailed(str(failure)) from None  # so that it is retried
        fault = str(failure)
    except MCPError as error:
        fault = error.message
    else:
        text = _result_text(result)
        if not result.is_error:
            return [text, *files] if (files := [*filter(None, map(_file_of, result.content))]) else text
        fault = text
    if is_read or (refused and refused(name, fault) is True):
        raise ToolError(fault)
    raise McpToolFailed(fault)


def _result_text(result: types.CallToolResult) -> str:
    """The text, then the structured content, unless the text only repeats it as the protocol advises."""
    texts, structured = [*map(_text_of, result.content)], result.structured_content
    values = [*map(_value_of, texts)]
    # Servers wrap a value that is not an object, and send a list as one block for each item.
    repeats = [*texts, *values, texts, values]
    if structured is not None and structured not in [*repeats, *({"result": each} for each in repeats)]:
        texts.append(compact_json(structured))
    return "\n".join(filter(None, texts))


def _value_of(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _file_of(block: types.ContentBlock) -> File | None:
    """Its content says whether it can be shown. A link is never fetched."""
    with suppress(ValueError):
        match block:
            case types.ImageContent(data=data):
                return File(base64.b64decode(data))
            case types.EmbeddedResource(resource=types.BlobResourceContents(blob=data, uri=uri)):
                name = unquote(urlsplit(str(uri)).path.rpartition("/")[2])
                return File(base64.b64decode(data), name=name)
    return None


def _text_of(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ResourceLink(uri=uri):
            return f"[Resource: {uri}]"
        case _ if _file_of(block):
            return ""
        case _:
            return f"[The server also sent {block.type} content, which cannot be shown.]"
