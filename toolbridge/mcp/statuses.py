"""The HTTP statuses that say what became of a request. The SDK reports them all in the same words."""

import json
from contextlib import suppress

import httpx2
from mcp import types
from pydantic import ValidationError

_UNAUTHORISED = (401, 403)


class HttpFailure(httpx2.RequestError):
    """A `RequestError`, because the SDK then fails only that request, with this as the cause."""

    def __init__(self, message: str, *, unauthorised: bool) -> None:
        super().__init__(message)
        self.unauthorised = unauthorised
        """Nothing ran, and asking again will not help."""

    @staticmethod
    def behind(error: BaseException) -> "HttpFailure | None":
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return error.__cause__ if isinstance(error.__cause__, HttpFailure) else None


async def raise_for_status(response: httpx2.Response) -> None:
    """A response hook. Other statuses are left to the SDK, since they are part of the protocol."""
    status = response.status_code
    if response.request.method != "POST" or not (status in (*_UNAUTHORISED, 429) or status >= 500):
        return
    sent = json.loads(await response.request.aread())
    if sent.get("method") == "server/discover":  # an older server may fail it in any way
        return
    message = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
    with suppress(ValidationError):
        message += f": {types.JSONRPCError.model_validate_json(await response.aread()).error.message}"
    # A call that goes on from an earlier request may have had its effect in that one.
    continues = "requestState" in sent.get("params", {})
    raise HttpFailure(message, unauthorised=status in _UNAUTHORISED and not continues)
