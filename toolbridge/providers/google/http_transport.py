"""Sending to the Gemini API with a key.

The SDK's public calls build a model for every chunk and drop the fields that they do not know, and a key
needs nothing of the SDK but one header.
"""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

import httpx2
import openai

from ..endpoint import Endpoint
from ..reply import Reply
from ..transport.events import events_of
from ..transport.http import http_client, timeouts
from ..wire_json import Json, encode


class GeminiHttpTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._http = http_client(openai)  # a plain httpx2 client, with none of OpenAI's settings
        model = quote(endpoint.model_id)
        model = model if model.startswith(("models/", "tunedModels/")) else f"models/{model}"
        method = "streamGenerateContent?alt=sse" if endpoint.stream else "generateContent"
        self._url = f"{endpoint.url}/v1beta/{model}:{method}"
        self._headers = httpx2.Headers({"x-goog-api-key": endpoint.key} if endpoint.key else {})
        self._headers["content-type"] = "application/json"
        self._headers["x-server-timeout"] = str(math.ceil(endpoint.seconds))
        self._headers.update(endpoint.headers)

    async def send(self, body: Json, reply: Reply) -> AsyncGenerator[Any, None]:
        request = self._http.build_request(
            "POST", self._url, content=encode(body), headers=self._headers, timeout=timeouts(self._endpoint)
        )
        # A redirect would carry the key to another host.
        response = await self._http.send(request, stream=True, follow_redirects=False)
        async with aclosing(events_of(response, reply, streamed=self._endpoint.stream)) as events:
            async for event in events:
                yield event

    async def close(self) -> None:
        await self._http.aclose()
