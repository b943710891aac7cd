"""The OpenAI SDK, for OpenAI itself and for servers that imitate it."""

import openai

from ..endpoint import Endpoint
from ..transport.stainless import StainlessTransport, client_options


class _ForeignClient(openai.AsyncOpenAI):
    """Sends none of the headers that the SDK takes from `OPENAI_*` variables."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        return {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": self.user_agent,
        }


def openai_transport(endpoint: Endpoint, path: str) -> StainlessTransport:
    client_class = openai.AsyncOpenAI if endpoint.vendor == "openai" else _ForeignClient
    # Empty keys, unlike missing ones, are not looked up in the environment.
    client = endpoint.client or client_class(admin_api_key="", **client_options(openai, endpoint))
    keyless = {} if endpoint.key or endpoint.client else {"Authorization": openai.omit}
    return StainlessTransport(openai, client, endpoint, path, keyless)
