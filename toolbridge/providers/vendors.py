"""The vendors that a spec can name, and where each one's settings come from."""

import os
from dataclasses import dataclass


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
