"""What both of OpenAI's formats share, also on servers that imitate them: the SDK, and counting tokens."""

import openai

from ..endpoint import Endpoint
from ..reply import Reply, counted, hour_writes
from ..transport.stainless import StainlessTransport, client_options
from ..wire_json import Json

# Gateways pass the cache's counts on in the spelling of whichever vendor is behind them.
_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")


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


def note_usage(counts: Json, reply: Reply, prompt_field: str, output_field: str) -> None:
    """The two formats differ only in the names of the two main counts."""
    every = {**counts, **{name: n for name, n in (counts.get(f"{prompt_field}_details") or {}).items() if n}}
    prompt, output, total = map(counts.get, (prompt_field, output_field, "total_tokens"))
    cached = next(filter(None, map(every.get, _CACHE_READS)), 0)
    written = next(filter(None, map(every.get, _CACHE_WRITES)), 0)
    if type(prompt) is type(cached) is type(written) is int:
        # Anthropic counts them beside the prompt, and not every gateway adds them in.
        if cached + written > prompt and every.keys() & {_CACHE_READS[-1], _CACHE_WRITES[-1]}:
            prompt += written + (cached if cached > prompt or "cached_tokens" not in every else 0)
        if type(output) is type(total) is int:
            output = max(output, total - prompt)  # some servers count reasoning only in the total
    reply.usage = counted(prompt=prompt, output=output, cached=cached, written=written)
    by_lifetime = every.get("cache_creation") or every.get("cache_creation_token_details") or {}
    if reply.usage:
        reply.hour_cache_write_tokens = hour_writes(by_lifetime, written)
