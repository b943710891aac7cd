"""Sending through the Gemini SDK.

Its typed methods drop the fields of a reply that they do not know and re-encode signatures. The client
beneath them passes JSON through, and neither calls functions nor continues a turn by itself.
"""

import json
import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

import httpx2
from google import genai
from google.genai import errors, types

from ..endpoint import Endpoint
from ..failures import VendorError
from ..wire_json import Json, encode
from .tls import tls_context


class GeminiTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        # Given a client, the SDK does not switch to aiohttp, and no redirect can carry the key elsewhere.
        self._http = httpx2.AsyncClient(
            verify=tls_context(), limits=httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
        )
        options = types.HttpOptions(
            base_url=endpoint.url,
            httpx_async_client=self._http,
            # For the SDK's blocking and WebSocket clients, which it builds although they are never used.
            client_args={"verify": tls_context()},
            async_client_args={"ssl": tls_context()},
            timeout=math.ceil(endpoint.silent_seconds * 1000),
            # The SDK would otherwise make the limit on silence the server's deadline for the whole reply.
            headers={"X-Server-Timeout": str(math.ceil(endpoint.seconds))},
        )
        self._client = genai.Client(vertexai=False, api_key=endpoint.key, http_options=options)
        self._stream = endpoint.stream
        model = quote(endpoint.model_id)
        self._model = model if model.startswith(("models/", "tunedModels/")) else f"models/{model}"

    async def send(self, body: Json) -> AsyncGenerator[Any, None]:
        api = self._client._api_client  # noqa: SLF001
        body = json.loads(encode(body))  # without lone surrogates, which the SDK would escape and send
        try:
            if not self._stream:
                answer = await api.async_request("post", f"{self._model}:generateContent", body)
                yield json.loads(answer.body or "")
                return
            path = f"{self._model}:streamGenerateContent?alt=sse"
            async with aclosing(await api.async_request_streamed("post", path, body)) as chunks:
                async for chunk in chunks:
                    yield json.loads(chunk.body)
        except errors.APIError as error:
            if isinstance(error.response, httpx2.Response):
                raise VendorError(error.details, error.response.status_code, error.response.headers) from None
            raise VendorError(error.details) from None

    async def close(self) -> None:
        await self._http.aclose()
        self._client.close()
