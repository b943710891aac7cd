"""The tools of an MCP server, as ordinary tools. docs/mcp.md is the manual."""

from toolbridge.extras import needs_extra

with needs_extra("mcp"):
    from .declaring import mcp_tools

__all__ = ["mcp_tools"]
