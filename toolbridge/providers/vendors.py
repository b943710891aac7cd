"""The vendors that a spec can name: where their settings come from, and their SDKs' clients."""

import os
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

# The classes that each vendor's format can be sent through, as a module and the start of a name.
_OPENAI = ("openai.AsyncOpenAI",)
_CLASSES = {
    "anthropic": ("anthropic.AsyncAnthropic",),
    "google": ("google.Client", "google.AsyncClient"),
}
_EXAMPLES = {"anthropic": "anthropic.AsyncAnthropicBedrock", "google": "google.genai.Client"}
_PLATFORMS = {
    "azure": ("Azure", "Foundry", ".azure.com"),
    "bedrock": ("Bedrock", "AWS", ".amazonaws.com", ".api.aws"),
    "vertex": ("Vertex", "GoogleCloud", "aiplatform.googleapis.com"),
}


@dataclass(frozen=True)
class Vendor:
    default_model: str
    model_env: str
    key_env: str | None
    default_url: str | None
    url_envs: tuple[str, ...]


VENDORS = {
    "openai": Vendor(
        "gpt-6.1-sol", "OPENAI_MODEL", "OPENAI_API_KEY", "https://api.openai.com/v1", ("OPENAI_BASE_URL",)
    ),
    "anthropic": Vendor(
        "claude-sonnet-5-5",
        "ANTHROPIC_MODEL",
        "ANTHROPIC_API_KEY",
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL",),
    ),
    "google": Vendor(
        "gemini-4-argon",
        "GEMINI_MODEL",
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com",
        ("GEMINI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"),
    ),
    "deepseek": Vendor(
        "deepseek-flash",
        "DEEPSEEK_MODEL",
        "DEEPSEEK_API_KEY",
        "https://api.deepseek.com",
        ("DEEPSEEK_BASE_URL",),
    ),
    # A server that holds one model ignores the name; any other says that it has no such model.
    "chat": Vendor("default", "CHAT_MODEL", None, None, ("CHAT_BASE_URL",)),
}


def setting(name: str) -> str:
    """A variable's value. Blank means unset, as in a `.env` file copied from a template."""
    return os.environ.get(name, "").strip()


def require_client(vendor: str, client: object) -> None:
    if not any(name.startswith(_CLASSES.get(vendor, _OPENAI)) for name in _class_names(client)):
        example = _EXAMPLES.get(vendor, "openai.AsyncAzureOpenAI")
        raise ValueError(
            f"client must be an async client of the SDK for {vendor!r}, such as {example}, "
            f"not {type(client).__name__}."
        )


def url_of(client: Any) -> str:
    """Where it sends, without credentials. Gemini's client does not say."""
    parts = urlsplit(str(getattr(client, "base_url", "")))
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}" if parts.netloc else "Google"


def platform_of(client: Any) -> str | None:
    """The cloud that sells the model, if it is not the vendor itself."""
    if getattr(getattr(client, "models", None), "vertexai", False):
        return "vertex"
    clues = " ".join([*_class_names(client), urlsplit(url_of(client)).hostname or ""])
    return next((name for name, signs in _PLATFORMS.items() if any(sign in clues for sign in signs)), None)


def _class_names(client: object) -> list[str]:
    return [f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(client).__mro__]
