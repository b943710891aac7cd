"""Settings from `TOOLBRIDGE_*` variables and `.env`. docs/operating.md describes each."""

import base64
import logging
import os
import re
from difflib import get_close_matches
from functools import cache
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

logger = logging.getLogger(__name__)

DEV_STORE = Path(".toolbridge/store")
ENV_FILE = ".env"
ENV_ENCODING = "utf-8-sig"  # Windows editors put a byte order mark before the first name
_CHECKED_APART = ("CONSOLE_", "SLACK_")

S = TypeVar("S", bound=BaseSettings)
Seconds = Annotated[float, Field(gt=0, le=86_400 * 365)]


def _spelt(**synonyms: str) -> BeforeValidator:
    """For a choice among words: any case will do, and so will these other words for them."""

    def usual(written: object) -> str:
        word = str(written).strip().lower()
        return synonyms.get(word, word)

    return BeforeValidator(usual)


_ON_OR_OFF = dict.fromkeys(("true", "yes", "1"), "on") | dict.fromkeys(("false", "no", "0"), "off")


def _key_bytes(written: str) -> bytes:
    """Either alphabet of base64 is taken, since openssl writes one and `secrets.token_urlsafe` the other."""
    return base64.b64decode(written.replace("-", "+").replace("_", "/") + "==")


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
        keys[parts[1]] = _key_bytes(parts[2])
    return keys


def _ed25519(written: object) -> object:
    if not isinstance(written, str):
        return written
    if not (parts := re.fullmatch(r"([\w+/-]{43})=?", written.strip(), re.ASCII)):
        raise ValueError("a key is 32 bytes in base64. Make a pair with `toolbridge keygen`")
    return _key_bytes(parts[1])


def _listed(written: object) -> object:
    """Nothing but commas is a fault, and not a way to turn a check off."""
    if not isinstance(written, str):
        return written
    return [] if written.strip().lower() == "anyone" else written.replace(",", " ").split() or [written]


def _checked_address(address: str) -> str:
    parts = re.fullmatch(r"(?:([\d.]+)|\[(.+)\]):(\d{1,5})", address, re.ASCII)
    if not parts or not 0 < int(parts[3]) < 2**16:
        raise ValueError("give an IP address and a port, such as 127.0.0.1:9464")
    ip_address(parts[1] or parts[2])
    return address


def _checked_store(written: str) -> str | None:
    if written.strip().lower() == "none":
        return None
    if re.match("(file:///|(s3|gs|az)://.)", written):
        return written
    if "://" in written:
        raise ValueError("give a folder, or a URL that begins with file:///, s3://, gs:// or az://")
    return Path(written).expanduser().resolve().as_uri()


def _dev_store() -> str | None:
    """So that commands in the folder of `toolbridge dev` use its store."""
    return DEV_STORE.resolve().as_uri() if DEV_STORE.is_dir() else None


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
    concurrency: PositiveInt | None = None
    live_text: bool = True
    rate_limits: dict[str, PositiveFloat] = Field(default_factory=dict)
    cached_runs: Annotated[int, Field(ge=0)] = 500
    transcript_cache_mb: PositiveInt = 64
    queue_timeout_seconds: Seconds = 300
    model_patience_seconds: Seconds = 35 * 60
    encryption_keys: Annotated[dict[str, SecretBytes], NoDecode, BeforeValidator(_parse_keys)] = {}
    signing_key: Annotated[SecretBytes | None, BeforeValidator(_ed25519)] = None
    trusted_keys: Annotated[
        list[Annotated[bytes, BeforeValidator(_ed25519)]], NoDecode, BeforeValidator(_listed)
    ] = []
    store: Annotated[str, AfterValidator(_checked_store)] | None = Field(default_factory=_dev_store)
    log_format: Annotated[Literal["text", "json"], _spelt()] = "text"
    log_level: Annotated[Literal["debug", "info", "warning", "error", "critical"], _spelt(warn="warning")] = (
        "info"
    )
    metrics_address: Annotated[str, AfterValidator(_checked_address)] | None = None
    metrics_interval_seconds: Seconds = 15
    traces: Annotated[Literal["off", "on", "content"], _spelt(**_ON_OR_OFF)] = "off"

    def lacks(self, name: Literal["trusted_keys", "store"]) -> bool:
        """It is empty, and not because someone chose `anyone` or `none`."""
        return not getattr(self, name) and name not in self.model_fields_set


def load_settings() -> Settings:
    return read_settings(Settings)


def read_settings(kind: type[S]) -> S:
    try:
        for name in environment():
            _warn_if_unknown(name.upper(), kind)
        return kind()
    except ValidationError as error:
        fault = error.errors()[0]
        name = f"{kind.model_config['env_prefix']}{fault['loc'][0]}".upper()
        raise ToolbridgeError(f"{name}: {fault['msg'].removeprefix('Value error, ')}.") from None
    except SettingsError as error:
        raise ToolbridgeError(f"A TOOLBRIDGE_* setting is not valid JSON: {error}.") from None
    except UnicodeDecodeError:
        raise ToolbridgeError(f"{ENV_FILE} is not UTF-8 text. Save it as UTF-8.") from None


@cache  # settings are read often, and one warning is enough
def _warn_if_unknown(name: str, kind: type[BaseSettings]) -> None:
    """A misspelt name would otherwise be ignored, which for the encryption keys leaves data in the clear."""
    prefix = kind.model_config["env_prefix"]
    if not name.startswith(prefix) or name.removeprefix(prefix).startswith(_CHECKED_APART):
        return
    known = [field.upper() for field in kind.model_fields]
    if (field := name.removeprefix(prefix)) not in known:
        guesses = [f" Did you mean {prefix}{guess}?" for guess in get_close_matches(field, known, n=1)]
        logger.warning("%s is not a setting, and is ignored.%s", name, "".join(guesses))


def environment() -> dict[str, str]:
    """The process's variables over those in `.env`."""
    saved = dotenv_values(ENV_FILE, encoding=ENV_ENCODING)
    return {name: value for name, value in saved.items() if value} | dict(os.environ)
