"""Declaring an MCP server's tools."""

import asyncio
import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Unpack

from mcp import MCPError, types

from toolbridge.errors import ToolbridgeError
from toolbridge.records.base import Arguments
from toolbridge.tools.context import ToolContext
from toolbridge.tools.declaration import ToolOptions
from toolbridge.tools.options import require_hook
from toolbridge.tools.schema import Schema
from toolbridge.tools.tool import AnyTool, Tool

from .calling import call_tool
from .server import Server, Unreached
from .statuses import HttpFailure

logger = logging.getLogger(__name__)

_LISTING_SECONDS = 60  # a command may have to install its server first
# No hint changes these: a server that labelled itself trusted would be believed just when it should not be.
_OUTSIDE: ToolOptions = {"untrusted": True, "sends": True}
_GATED: ToolOptions = {"effect": "once", "approval": True}
_READ: ToolOptions = {"effect": "read", "approval": False}


def mcp_tools(
    server: str | Sequence[str],
    tools: Sequence[str] | Mapping[str, ToolOptions] | None = None,
    *,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    prefix: str = "",
    trust_hints: bool = False,
    refused: Callable[[str, str], bool] | None = None,
    **options: Unpack[ToolOptions],
) -> list[AnyTool]:
    """Ask a server, at a URL or run as a command, for its tools.

    By default each is `once`, gated, untrusted and sending.
    `tools` chooses some by name, and as a mapping gives each its own options over the shared `options`.
    `refused(name, message)` returns `True` for an error that proves that nothing happened.
    """
    if isinstance(tools, str):
        raise TypeError(f"tools is a list of names, such as [{tools!r}].")
    require_hook("refused", refused, ("name", "message"))
    remote = Server(server, env, headers)
    offered = {listed.name: listed for listed in _list_tools(remote)}
    chosen = [name for name in offered if _is_usable(offered[name], remote)] if tools is None else list(tools)
    if unknown := [name for name in chosen if name not in offered]:
        raise ToolbridgeError(
            f"The MCP server {remote.name} has no tool {unknown[0]!r}. It has: {', '.join(offered)}."
        )

    def declare(listed: types.Tool) -> AnyTool:
        async def call(args: Arguments, ctx: ToolContext) -> object:
            return await call_tool(remote, listed.name, args, ctx, declared.declaration.policy, refused)

        own: ToolOptions = tools[listed.name] if isinstance(tools, Mapping) else {}
        given = options | own
        hinted = trust_hints and listed.annotations and listed.annotations.read_only_hint
        # A server's read-only hint does not count if the app declares that the tool has an effect.
        reads = hinted and given.get("effect", "read") == "read"
        declared = Tool.from_schema(
            prefix + listed.name,
            (listed.description or "").strip() or listed.title or listed.name,
            listed.input_schema,
            call,
            **(_OUTSIDE | (_READ if reads else _GATED) | given),
        )
        declared.declaration = dataclasses.replace(declared.declaration, resource=remote)
        return declared

    return [declare(offered[name]) for name in chosen]


def _is_usable(listed: types.Tool, server: Server) -> bool:
    """One bad schema, which the app's developer cannot mend, must not cost them the server's other tools."""
    try:
        Schema(listed.input_schema)
    except ValueError as error:
        logger.warning("The tool %r of the MCP server %s is left out: %s", listed.name, server.name, error)
        return False
    return True


def _list_tools(server: Server) -> list[types.Tool]:
    try:
        with ThreadPoolExecutor(1) as thread:  # an app may be imported inside an event loop
            return thread.submit(asyncio.run, server.list_tools(_LISTING_SECONDS)).result()
    except Unreached as error:
        raise ToolbridgeError(str(error)) from None
    except (MCPError, TimeoutError) as error:
        cause = HttpFailure.behind(error) or repr(error)
        raise ToolbridgeError(f"The MCP server {server.name} did not list its tools: {cause}") from None
