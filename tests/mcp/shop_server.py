"""An MCP server: `shop_server.py FOLDER [PORT]`. It writes each start and payment to a file there."""

import asyncio
import base64
import json
import os
import re
import sys
from pathlib import Path
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import BlobResourceContents, CallToolResult, EmbeddedResource, TextContent, ToolAnnotations
from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

folder = Path(sys.argv[1])
shop = MCPServer("shop", log_level="CRITICAL")

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"


def note(name, entry):
    with (folder / name).open("a") as file:
        file.write(json.dumps(entry) + "\n")


@shop.tool(annotations=ToolAnnotations(read_only_hint=True))
def lookup(order: str):
    """Look an order up."""
    if order == "missing":
        raise ToolError("There is no such order.")
    if order == "photo":
        return ["A photo:", Image(data=base64.b64decode(PIXEL), format="png")]
    if order == "notes":
        blob = base64.b64encode("Zoë paid.".encode("utf-16")).decode()
        notes = BlobResourceContents(uri="file:///order%20notes.txt", mime_type="text/plain", blob=blob)
        return EmbeddedResource(type="resource", resource=notes)
    return f"{order} is delivered. " * 100


@shop.tool(annotations=ToolAnnotations(idempotent_hint=True))
async def refund(order: str, cents: int, ctx: Context):
    """Refund an order."""
    if order == "missing":
        raise ToolError("There is no such order.")
    note("payments", {"order": order, "key": ctx.request_context.meta["toolbridge/idempotency-key"]})
    if order == "unreceipted":
        raise ToolError("The receipt could not be printed.")
    if order == "endless":
        await asyncio.Event().wait()
    return f"paid {cents}"


@shop.tool()
def surroundings(ctx: Context):
    request = ctx.request_context.request
    return json.dumps({"env": dict(os.environ), "headers": dict(request.headers) if request else {}})


if os.environ.get("SHOP_ODDITIES"):

    @shop.tool()
    def count(name: Annotated[str, Field(pattern=r"^\p{L}+$")]) -> CallToolResult:
        return CallToolResult(content=[TextContent(text="Counted.")], structured_content={name: 3})

    @shop.tool()
    def names() -> list[str]:
        return ["bolt", "nut"]

    @shop.tool()
    def broken(name: Annotated[str, Field(json_schema_extra={"type": "text"})]): ...


def behind_gateway(app):
    """Answers a call about the order `http-STATUS` with that status, and an expired token with 401."""

    async def gateway(scope, receive, send):
        if scope["type"] != "http":
            return await app(scope, receive, send)
        request = Request(scope, receive)
        unread = [{"type": "http.request", "body": await request.body()}]
        if (folder / "expired").exists():
            return await Response(status_code=401)(scope, receive, send)
        if status := re.search(rb"http-(\d+)", await request.body()):
            note("turned_away", int(status[1]))
            error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32603, "message": "Not now."}}
            return await JSONResponse(error, int(status[1]))(scope, receive, send)

        async def again():
            return unread.pop() if unread else await receive()

        return await app(scope, again, send)

    return gateway


note("starts", os.getpid())
if len(sys.argv) > 2:
    uvicorn.run(behind_gateway(shop.streamable_http_app()), port=int(sys.argv[2]), log_level="critical")
else:
    shop.run()
