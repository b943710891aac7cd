"""Bounding a request's size. FastAPI reads a whole body before any dependency can turn its sender away."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.types import Message

from toolbridge.records import limits

_TOO_LARGE = (
    f"This is too large: the limit is {limits.THREAD_BYTES // 10**6} MB at once. "
    "Send fewer files, or load the page again."
)


class LimitedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def limited(request: Request) -> Response:
            declared, size = int(request.headers.get("content-length", 0)), 0

            async def receive() -> Message:
                nonlocal size
                message = await request.receive()
                size += len(message.get("body", b""))
                if max(size, declared) > limits.THREAD_BYTES:
                    raise HTTPException(413, _TOO_LARGE)
                return message

            return await handle(Request(request.scope, receive))

        return limited
