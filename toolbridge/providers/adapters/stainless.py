"""Sending through the OpenAI and Anthropic SDKs, which share a design.

Their typed methods walk every message of a request and build a model for every chunk of a reply.
`post` takes bytes and gives plain JSON.
"""

from collections.abc import AsyncGenerator
from types import ModuleType
from typing import Any

import httpx2

from ..endpoint import Endpoint
from ..failures import VendorError
from ..wire_json import Json, encode
from .tls import tls_context


def client_options(sdk: ModuleType, endpoint: Endpoint) -> dict[str, Any]:
    return {
        "api_key": endpoint.key,
        "base_url": endpoint.url,
        "max_retries": 0,
        "timeout": httpx2.Timeout(endpoint.silent_seconds, connect=min(10, endpoint.silent_seconds)),
        "http_client": sdk.DefaultAsyncHttpxClient(verify=tls_context()),
    }


class StainlessTransport:
    def __init__(self, sdk: ModuleType, client: Any, path: str, options: Json | None = None) -> None:
        self._sdk = sdk
        self._client = client
        self._path = path
        self._options = options or {}
        self._stream_class = sdk.AsyncStream[object]

    async def send(self, body: Json) -> AsyncGenerator[Any, None]:
        streamed = body.get("stream", False)
        try:
            answer = await self._client.post(
                self._path,
                cast_to=object,
                content=encode(body),
                options=self._options,
                stream=streamed,
                stream_cls=self._stream_class,
            )
            if not streamed:
                yield answer
                return
            async with answer:
                async for event in answer:
                    yield event
        except self._sdk.APIStatusError as error:
            raise VendorError(error.body, error.status_code, error.response.headers) from None
        except self._sdk.APIConnectionError as error:
            cause = error.__cause__
            raise (cause if isinstance(cause, httpx2.RequestError) else OSError(repr(cause))) from None

    async def close(self) -> None:
        await self._client.close()
