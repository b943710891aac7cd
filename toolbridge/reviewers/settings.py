"""Settings from `TOOLBRIDGE_CONSOLE_*` variables and `.env`. docs/console.md describes each."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, IPvAnyNetwork, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from toolbridge.settings import Settings, read_settings

from .accounts import Reviewers

_commas = BeforeValidator(lambda given: given.replace(",", " ").split() if isinstance(given, str) else given)


class ConsoleSettings(BaseSettings):
    model_config = Settings.model_config | SettingsConfigDict(env_prefix="TOOLBRIDGE_CONSOLE_")

    reviewers: Path = Path(".toolbridge/reviewers.json")
    hosts: Annotated[list[str], NoDecode, _commas] = []
    session_hours: Annotated[float, Field(gt=0, le=24 * 365)] = 12
    proxy: Annotated[list[IPvAnyNetwork], NoDecode, _commas] = []
    proxy_header: str | None = None
    proxy_groups_header: str | None = None
    proxy_tenants_header: str | None = None
    proxy_role: Literal["viewer", "reviewer"] = "viewer"

    @field_validator("hosts")
    @classmethod
    def _bare_names(cls, hosts: list[str]) -> list[str]:
        for host in hosts:
            if not re.fullmatch(r"[\w.-]+|\[[0-9A-Fa-f:]+\]", host):
                raise ValueError(f"{host!r} is not a host name; give it without scheme, port or wildcard")
        return hosts

    @field_validator("proxy_header")
    @classmethod
    def _with_its_proxy(cls, header: str | None, info: ValidationInfo) -> str | None:
        if bool(header) != bool(info.data.get("proxy")):
            raise ValueError("set both this and TOOLBRIDGE_CONSOLE_PROXY, the proxy's address, or neither")
        return header

    @field_validator("proxy_groups_header", "proxy_tenants_header")
    @classmethod
    def _with_the_name(cls, header: str | None, info: ValidationInfo) -> str | None:
        if header and not info.data.get("proxy_header"):
            raise ValueError("it needs TOOLBRIDGE_CONSOLE_PROXY_HEADER, which says whose they are")
        return header


def reviewers_file() -> Reviewers:
    return Reviewers(read_settings(ConsoleSettings).reviewers)
