"""Settings from `TOOLBRIDGE_*` variables and `.env`. docs/operating.md describes each."""

import os
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from dotenv import dotenv_values
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from toolbridge.errors import ToolbridgeError

ENV_FILE = ".env"
ENV_ENCODING = "utf-8-sig"  # Windows editors put a byte order mark before the first name

S = TypeVar("S", bound=BaseSettings)
Seconds = Annotated[float, Field(gt=0, le=86_400 * 365)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TOOLBRIDGE_",
        env_file=ENV_FILE,
        env_file_encoding=ENV_ENCODING,
        env_ignore_empty=True,
        extra="ignore",
    )

    task_queue: str = "toolbridge"
    queue_prefix: str = ""
    prices: Path | None = None
    ui_url: str | None = None
    concurrency: PositiveInt = 100
    rate_limits: dict[str, PositiveFloat] = Field(default_factory=dict)
    cached_runs: Annotated[int, Field(ge=0)] = 500
    transcript_cache_mb: PositiveInt = 64
    queue_timeout_seconds: Seconds = 300
    model_patience_seconds: Seconds = 35 * 60
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"


def load_settings() -> Settings:
    return read_settings(Settings)


def read_settings(kind: type[S]) -> S:
    try:
        return kind()
    except ValidationError as error:
        fault = error.errors()[0]
        name = f"{kind.model_config['env_prefix']}{fault['loc'][0]}".upper()
        raise ToolbridgeError(f"{name}: {fault['msg']}.") from None
    except SettingsError as error:
        raise ToolbridgeError(f"A TOOLBRIDGE_* setting is not valid JSON: {error}.") from None
    except UnicodeDecodeError:
        raise ToolbridgeError(f"{ENV_FILE} is not UTF-8 text. Save it as UTF-8.") from None


def environment() -> dict[str, str]:
    """The process's variables over those in `.env`."""
    saved = dotenv_values(ENV_FILE, encoding=ENV_ENCODING)
    return {name: value for name, value in saved.items() if value} | dict(os.environ)
