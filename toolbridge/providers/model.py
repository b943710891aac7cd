"""Naming a model and how to reach it."""

import json
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from typing import Any

from .base import Brief, ModelError, Provider
from .endpoint import Endpoint, url_problem
from .objections import objections
from .vendors import VENDORS, setting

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
    """The name of the variable that holds the key. Without it, `chat` sends no key."""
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
        if self.base_url is not None and (problem := url_problem(self.base_url)):
            raise ValueError(f"base_url {problem}.")
        if self.api_key_env is not None and not re.fullmatch(r"[A-Za-z_]\w*", str(self.api_key_env)):
            raise ValueError("api_key_env must be the name of an environment variable, not the key itself.")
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

    @property
    def vendor(self) -> str:
        return self.spec.partition(":")[0]

    @property
    def id(self) -> str:
        """The spec's model ID, else the one in the vendor's `*_MODEL` variable, else the default."""
        vendor = VENDORS[self.vendor]
        return self.spec.partition(":")[2] or setting(vendor.model_env) or vendor.default_model

    @property
    def _key_env(self) -> str | None:
        return self.api_key_env or VENDORS[self.vendor].key_env

    def missing_key(self) -> str | None:
        """The environment variable that should hold this model's key and does not."""
        return self._key_env if self._key_env and not setting(self._key_env) else None

    def objections(self, brief: Brief, tool_choice: str) -> list[str]:
        """What the agent asks that this model is known to reject."""
        try:
            return objections(self._endpoint(), brief, tool_choice)
        except ModelError as error:
            return [str(error)]

    def open(self, brief: Brief) -> Provider:
        """Load the vendor's SDK and prepare for one agent. Raises `ModelError` if a setting is unusable."""
        if name := self.missing_key():
            raise ModelError(f"{self.spec} needs a key: set {name}.", "final")
        endpoint = self._endpoint()
        match self.vendor:
            case "openai":
                from .adapters.responses import Responses

                return Responses(endpoint, brief)
            case "anthropic":
                from .adapters.messages import Messages

                return Messages(endpoint, brief)
            case "google":
                from .adapters.gemini import Gemini

                return Gemini(endpoint, brief)
            case _:
                from .adapters.chat import Chat

                return Chat(endpoint, brief)

    def _endpoint(self) -> Endpoint:
        key = setting(self._key_env) if self._key_env else ""
        if not (key.isascii() and key.isprintable()):  # the HTTP client's own complaint would quote it
            raise ModelError(f"{self._key_env} holds characters that no key has.", "final")
        return Endpoint(
            vendor=self.vendor,
            model_id=self.id,
            url=(self.base_url or self._ambient_url()).rstrip("/"),
            key=key,
            stream=self.stream,
            max_output_tokens=self.max_output_tokens,
            seconds=self.timeout.total_seconds(),
            extra=self.extra,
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
