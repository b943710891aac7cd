"""A `Model` with everything that it takes from the environment filled in."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

CREDENTIAL_HEADERS = {"authorization", "api-key", "x-api-key", "x-goog-api-key", "x-amz-security-token"}


@dataclass(frozen=True)
class Endpoint:
    vendor: str
    model_id: str
    url: str
    key: str = field(repr=False)
    stream: bool
    max_output_tokens: int | None
    seconds: float
    extra: Mapping[str, Any]
    headers: Mapping[str, str] = field(repr=False)
    client: Any = field(repr=False)
    """The application's own SDK client, if it gave one."""
    platform: str | None

    @property
    def account(self) -> Hashable:
        """A gateway can tell its callers apart by any header."""
        return self.url, self.model_id, self.key, frozenset(self.headers.items()), id(self.client)

    @property
    def silent_seconds(self) -> float:
        """How long the server may send nothing. Models think in silence, so this grows with the timeout."""
        return self.seconds / 2 if self.stream else self.seconds

    @property
    def is_openai(self) -> bool:
        """Whether OpenAI's own rules for Chat Completions apply."""
        host = urlsplit(self.url).hostname or ""
        return self.platform == "azure" or host.endswith(("api.openai.com", ".openai.azure.com"))


def url_problem(url: object) -> str | None:
    """What is wrong with a base URL. The URL is not repeated, since it may hold a secret."""
    try:
        parts = urlsplit(url) if isinstance(url, str) and url.isprintable() and " " not in url else None
        if not parts or parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            return "must be an http:// or https:// URL, such as http://localhost:8080/v1"
    except ValueError:
        return "has an invalid host or port"
    if "@" in parts.netloc or parts.query or parts.fragment:
        return "must hold no credentials, query or fragment; pass a key as api_key, api_key_env or headers"
    return None
