"""Sending through the OpenAI and Anthropic SDKs, which share a design.

Their typed methods walk every message of a request and build a model for every chunk of a reply.
`post` takes plain JSON and gives the HTTP response.
"""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from types import ModuleType
from typing import Any

import httpx2

from ..endpoint import Endpoint
from ..failures import VendorError, client_failure
from ..reply import Reply
from ..wire_json import Json, encode, sendable
from .events import events_of
from .http import NETWORK_ERRORS, http_client, network_failure, timeouts


def client_options(sdk: ModuleType, endpoint: Endpoint) -> dict[str, Any]:
    return {"api_key": endpoint.key, "base_url": endpoint.url, "http_client": http_client(sdk)}


class _Unlogged(str):
    """A header's value that stays out of the SDK's debug log."""

    def __repr__(self) -> str:
        return "'[key]'"


class StainlessTransport:
    def __init__(self, sdk: ModuleType, client: Any, endpoint: Endpoint, path: str, omitted: Json) -> None:
        self._sdk, self._client, self._endpoint, self._path = sdk, client, endpoint, path
        # With each request, since a copy of an application's client can lose its transport and its profile.
        headers = omitted | {name: _Unlogged(value) for name, value in endpoint.headers.items()}
        self._options = {"max_retries": 0, "timeout": timeouts(endpoint), "headers": headers}
        if endpoint.headers:  # a redirect would carry them to another host
            self._options["follow_redirects"] = False

    async def send(self, body: Json, reply: Reply) -> AsyncGenerator[Any, None]:
        try:
            async with aclosing(await self._events(body, reply)) as events:
                async for event in events:
                    yield event
        except self._sdk.APIStatusError as error:
            reply.note_credentials(error.request.headers)  # OpenAI's SDK leaves the key out of these
            reply.credentials.append(getattr(self._client, "api_key", None) or "")
            raise VendorError(error.body, error.status_code, error.response.headers) from None
        except self._sdk.APIConnectionError as error:
            raise network_failure(error.__cause__ or error, self._endpoint) from None

    async def close(self) -> None:
        if not self._endpoint.client:  # the application's own may serve others
            await self._client.close()

    async def _events(self, body: Json, reply: Reply) -> AsyncGenerator[Any, None]:
        return events_of(
            await self._post(body, cast_to=httpx2.Response), reply, streamed=self._endpoint.stream
        )

    async def _post(self, body: Json, **reading: Any) -> Any:
        # Bytes are quicker, but a cloud's client must edit the body.
        payload = {"body": sendable(body)} if self._endpoint.client else {"content": encode(body)}
        try:
            return await self._client.post(
                self._path, options=self._options, stream=self._endpoint.stream, **payload, **reading
            )
        except (self._sdk.APIError, *NETWORK_ERRORS):
            raise
        except Exception as error:
            raise client_failure(error) from None


class BedrockStreamTransport(StainlessTransport):
    """Bedrock streams in AWS's binary frames, which only the SDK's own reader knows."""

    async def _events(self, body: Json, reply: Reply) -> AsyncGenerator[Any, None]:
        return self._read(
            await self._post(body, cast_to=object, stream_cls=self._sdk.AsyncStream[object]), reply
        )

    async def _read(self, stream: Any, reply: Reply) -> AsyncGenerator[Any, None]:
        from botocore.eventstream import ParserError

        async with stream:
            try:
                async for event in stream:
                    reply.heard_at = time.monotonic()
                    yield event
            except ParserError as error:
                raise ValueError(error) from None
