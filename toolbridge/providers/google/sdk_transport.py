"""Sending through an application's own Gemini client, which knows how to reach Vertex and sign in."""

import json
import math
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from google.genai import errors, types

from ..endpoint import Endpoint
from ..failures import VendorError, client_failure
from ..reply import Reply
from ..transport.http import NETWORK_ERRORS
from ..wire_json import Json, sendable


class GeminiSdkTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._models = getattr(endpoint.client, "aio", endpoint.client).models

    async def send(self, body: Json, reply: Reply) -> AsyncGenerator[Any, None]:
        try:
            if not self._endpoint.stream:
                answer = await self._models.generate_content(**self._arguments(body))
                reply.last_read, reply.closed = answer.sdk_http_response.body.encode(), True
                yield json.loads(reply.last_read)
                return
            async with aclosing(
                await self._models.generate_content_stream(**self._arguments(body))
            ) as chunks:
                async for chunk in chunks:
                    reply.heard_at = time.monotonic()
                    yield chunk.model_dump(mode="json", by_alias=True, exclude_none=True)
        except errors.APIError as error:
            # The response is aiohttp's or httpx's, as the client was set up.
            sent = getattr(error.response, "request_info", None) or getattr(error.response, "request", None)
            reply.note_credentials(getattr(sent, "headers", {}))
            raise VendorError(error.details, error.code, getattr(error.response, "headers", None)) from None
        except (*NETWORK_ERRORS, ValueError):  # the SDK raises ValueError for a reply that it cannot read
            raise
        except Exception as error:
            raise client_failure(error) from None

    def _arguments(self, body: Json) -> Json:
        """Our body goes as `extra_body`, which replaces `contents` and is sent without translation."""
        options = types.HttpOptions(
            extra_body=sendable(body),
            headers=dict(self._endpoint.headers),
            timeout=math.ceil(self._endpoint.seconds * 1000),
            retry_options=types.HttpRetryOptions(attempts=1),
        )
        config = types.GenerateContentConfig(
            http_options=options,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            automatic_continuation=False,
            should_return_http_response=not self._endpoint.stream,
        )
        return {"model": self._endpoint.model_id, "contents": "Replaced.", "config": config}

    async def close(self) -> None:
        """The client is the application's, and may serve others."""
