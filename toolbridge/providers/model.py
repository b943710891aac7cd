"""Naming a model and how to reach it."""

import json
import re
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from typing import Any

from .base import Brief, ModelError, Provider
from .endpoint import CREDENTIAL_HEADERS, Endpoint, url_problem
from .objections import objections
from .vendors import VENDORS, platform_of, require_client, setting, url_of

# Request fields that the loop depends on.
_RESERVED = {
    *("model", "stream", "messages", "input", "contents", "previous_response_id", "conversation"),
    *("system", "instructions", "systemInstruction", "system_instruction"),
    *("tools", "tool_choice", "toolConfig", "tool_config"),
}


@dataclass(frozen=True)
class Model:
    """A model: `openai`, `anthropic`, `google`, `deepseek` or `chat`, with an optional `:model-id`."""

    spec: str
    _: KW_ONLY
    base_url: str | None = None
    api_key_env: str | None = None
    """The name of the variable that holds the key. Without this or `api_key`, `chat` sends no key."""
    api_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    """Sent with each request, and kept as secret as a key."""
    client: Any = field(default=None, repr=False, hash=False)
    """The vendor SDK's own async client, which then has the address and the credentials."""
    stream: bool = True
    max_output_tokens: int | None = None
    timeout: timedelta = timedelta(minutes=5)
    """For one whole request. A stream that is silent for half of it has stalled."""
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Merged into each request's body, in the vendor's own spelling. `None` removes a field."""

    def __post_init__(self) -> None:
        if not isinstance(self.spec, str) or not re.fullmatch(rf"({'|'.join(VENDORS)})(:\S+)?", self.spec):
            raise ValueError(
                f"{self.spec!r} is not a model spec. Write one of {', '.join(VENDORS)}, "
                "with an optional :model-id, as in 'openai:gpt-6.1-sol'."
            )
        self._check_access()
        if not isinstance(self.stream, bool):
            raise ValueError(f"stream must be True or False, not {self.stream!r}.")
        tokens = self.max_output_tokens
        if tokens is not None and (type(tokens) is not int or tokens < 1):
            raise ValueError(f"max_output_tokens must be a whole number above zero, not {tokens!r}.")
        if not isinstance(self.timeout, timedelta) or self.timeout <= timedelta(0):
            raise ValueError(f"timeout must be a timedelta above zero, not {self.timeout!r}.")
        try:
            json.dumps({**self.extra}, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise ValueError(f"extra must be a mapping of JSON values: {error}.") from None
        if reserved := sorted(_RESERVED & self.extra.keys()):
            raise ValueError(f"extra cannot set {', '.join(reserved)}, which toolbridge sets itself.")

    def _check_access(self) -> None:
        """No message here repeats a value, since any of them may be a secret."""
        if self.base_url is not None and (problem := url_problem(self.base_url)):
            raise ValueError(f"base_url {problem}.")
        if self.api_key_env is not None and not re.fullmatch(r"[A-Za-z_]\w*", str(self.api_key_env)):
            raise ValueError(
                "api_key_env must be the name of an environment variable; a key goes in api_key."
            )
        if self.api_key is not None and not (_fits_header(self.api_key) and self.api_key.strip()):
            raise ValueError("api_key must be one line of ASCII text, and not empty.")
        if self.api_key and self.api_key_env:
            raise ValueError("Give api_key or api_key_env, not both.")
        if not isinstance(self.headers, Mapping) or not all(
            re.fullmatch(r"[\w.-]+", str(name), re.ASCII) and _fits_header(value)
            for name, value in self.headers.items()
        ):
            raise ValueError("headers must map each header's name to one line of ASCII text.")
        if self.client is not None:
            require_client(self.vendor, self.client)
            if self.base_url or self.api_key or self.api_key_env:
                raise ValueError("A client has its own address and key, so give no base_url or api_key.")

    @property
    def vendor(self) -> str:
        return self.spec.partition(":")[0]

    @property
    def id(self) -> str:
        """The spec's model ID, else the one in the vendor's `*_MODEL` variable, else the default."""
        vendor = VENDORS[self.vendor]
        return self.spec.partition(":")[2] or setting(vendor.model_env) or vendor.default_model

    @property
    def platform(self) -> str | None:
        """`azure`, `bedrock` or `vertex`, if `client` reaches the model through that cloud."""
        return platform_of(self.client) if self.client else None

    @property
    def _key_env(self) -> str | None:
        return None if self.api_key or self.client else self.api_key_env or VENDORS[self.vendor].key_env

    def missing_key(self) -> str | None:
        """The environment variable that should hold this model's key and does not."""
        if not self.api_key_env and CREDENTIAL_HEADERS & {name.lower() for name in self.headers}:
            return None
        return self._key_env if self._key_env and not setting(self._key_env) else None

    def objections(self, brief: Brief, tool_choice: str) -> list[str]:
        """What the agent asks that this model is known to reject."""
        try:
            return objections(self._endpoint(), brief, tool_choice)
        except ModelError as error:
            return [str(error)]

    def identity(self) -> Hashable:
        """Equal only for models whose requests go the same way, with the same credentials."""
        endpoint = self._endpoint()
        options = (self.stream, self.max_output_tokens, self.timeout, json.dumps({**self.extra}))
        return self.vendor, endpoint.account, options

    def open(self) -> Provider:
        """Load the vendor's SDK and make its client. Raises `ModelError` if a setting is unusable."""
        from .remote import RemoteProvider

        if name := self.missing_key():
            raise ModelError(f"{self.spec} needs a key: set {name}.", "final")
        endpoint = self._endpoint()
        match self.vendor:
            case "openai":
                from .openai.responses import Responses

                return RemoteProvider(endpoint, Responses)
            case "anthropic":
                from .anthropic.messages import Messages

                return RemoteProvider(endpoint, Messages)
            case "google":
                from .google.gemini import Gemini

                return RemoteProvider(endpoint, Gemini)
            case _:
                from .openai.chat import Chat

                return RemoteProvider(endpoint, Chat)

    def _endpoint(self) -> Endpoint:
        key = setting(self._key_env) if self._key_env else (self.api_key or "").strip()
        if not _fits_header(key):  # the HTTP client's own complaint would quote it
            raise ModelError(f"{self._key_env} holds characters that no key has.", "final")
        return Endpoint(
            vendor=self.vendor,
            model_id=self.id,
            url=(url_of(self.client) if self.client else self.base_url or self._ambient_url()).rstrip("/"),
            key=key,
            stream=self.stream,
            max_output_tokens=self.max_output_tokens,
            seconds=self.timeout.total_seconds(),
            extra=self.extra,
            headers={name.title(): value.strip() for name, value in self.headers.items()},
            client=self.client,
            platform=self.platform,
        )

    def _ambient_url(self) -> str:
        vendor = VENDORS[self.vendor]
        for name in vendor.url_envs:
            if url := setting(name):
                if problem := url_problem(url):
                    raise ModelError(f"{name} {problem}.", "final")
                return url
        if not vendor.default_url:
            raise ModelError(
                f"{self.spec} needs a server: pass base_url or set {vendor.url_envs[0]}.", "final"
            )
        return vendor.default_url


def _fits_header(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.strip().isprintable()
