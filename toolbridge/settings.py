"""Settings from `TOOLBRIDGE_*` variables and `.env`. docs/operating.md describes each."""

import base64
import os
import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from dotenv import dotenv_values
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretBytes,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from toolbridge.errors import ToolbridgeError

ENV_FILE = ".env"
ENV_ENCODING = "utf-8-sig"  # Windows editors put a byte order mark before the first name

S = TypeVar("S", bound=BaseSettings)
Seconds = Annotated[float, Field(gt=0, le=86_400 * 365)]


def _parse_keys(written: object) -> object:
    """A fault names an entry by its place, since any part of a mistyped one may be the key."""
    if not isinstance(written, str):
        return written
    keys: dict[str, bytes] = {}
    for place, entry in enumerate(written.split(","), 1):
        parts = re.fullmatch(r"([\w.-]{1,64}):([\w+/-]+)=*", entry.strip(), re.ASCII)
        if not parts or len(parts[2]) not in (22, 32, 43):  # AES-128, -192 and -256
            raise ValueError(f"entry {place} is not ID:KEY. Make a KEY with `openssl rand -base64 32`")
        if parts[1] in keys:
            raise ValueError(f"entry {place} has the ID of an earlier one")
        keys[parts[1]] = base64.urlsafe_b64decode(f"{parts[2]}==")
    return keys


def _checked_address(address: str) -> str:
    parts = re.fullmatch(r"(?:([\d.]+)|\[(.+)\]):(\d{1,5})", address, re.ASCII)
    if not parts or not 0 < int(parts[3]) < 2**16:
        raise ValueError("give an IP address and a port, such as 127.0.0.1:9464")
    ip_address(parts[1] or parts[2])
    return address


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TOOLBRIDGE_",
        env_file=ENV_FILE,
        env_file_encoding=ENV_ENCODING,
        env_ignore_empty=True,
        extra="ignore",
        hide_input_in_errors=True,
    )

    task_queue: str = "toolbridge"
    queue_prefix: str = ""
    prices: Path | None = None
    ui_url: str | None = None
    concurrency: PositiveInt = 100
    live_text: bool = True
    rate_limits: dict[str, PositiveFloat] = Field(default_factory=dict)
    cached_runs: Annotated[int, Field(ge=0)] = 500
    transcript_cache_mb: PositiveInt = 64
    queue_timeout_seconds: Seconds = 300
    model_patience_seconds: Seconds = 35 * 60
    encryption_keys: Annotated[dict[str, SecretBytes], NoDecode, BeforeValidator(_parse_keys)] = {}
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    metrics_address: Annotated[str, AfterValidator(_checked_address)] | None = None
    metrics_interval_seconds: Seconds = 15
    traces: Literal["off", "on", "content"] = "off"


def load_settings() -> Settings:
    return read_settings(Settings)


def read_settings(kind: type[S]) -> S:
    try:
        return kind()
    except ValidationError as error:
        fault = error.errors()[0]
        name = f"{kind.model_config['env_prefix']}{fault['loc'][0]}".upper()
        raise ToolbridgeError(f"{name}: {fault['msg'].removeprefix('Value error, ')}.") from None
    except SettingsError as error:
        raise ToolbridgeError(f"A TOOLBRIDGE_* setting is not valid JSON: {error}.") from None
    except UnicodeDecodeError:
        raise ToolbridgeError(f"{ENV_FILE} is not UTF-8 text. Save it as UTF-8.") from None


def environment() -> dict[str, str]:
    """The process's variables over those in `.env`."""
    saved = dotenv_values(ENV_FILE, encoding=ENV_ENCODING)
    return {name: value for name, value in saved.items() if value} | dict(os.environ)
