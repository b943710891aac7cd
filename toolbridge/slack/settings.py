"""Settings from `TOOLBRIDGE_SLACK_*` variables and `.env`. docs/slack.md describes each."""

from typing import Annotated

from pydantic import AfterValidator, Field, HttpUrl, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from toolbridge.records.decisions import Request
from toolbridge.records.tenants import checked_tenant
from toolbridge.settings import Settings


class SlackSettings(BaseSettings):
    model_config = Settings.model_config | SettingsConfigDict(env_prefix="TOOLBRIDGE_SLACK_")

    bot_token: SecretStr
    app_token: SecretStr | None = None
    signing_secret: SecretStr | None = None
    channels: dict[str, str] = Field(default_factory=dict)
    tenant_channels: dict[Annotated[str, AfterValidator(checked_tenant)], str] = Field(default_factory=dict)
    channel: str | None = None
    console_url: HttpUrl
    api_url: HttpUrl = HttpUrl("https://slack.com/api/")

    @field_validator("signing_secret")
    @classmethod
    def _a_way_in(cls, secret: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if not (secret or info.data.get("app_token")):
            raise ValueError("set this for signed HTTP, or TOOLBRIDGE_SLACK_APP_TOKEN for Socket Mode")
        return secret

    @field_validator("channel")
    @classmethod
    def _somewhere(cls, channel: str | None, info: ValidationInfo) -> str | None:
        if not (channel or info.data.get("channels") or info.data.get("tenant_channels")):
            raise ValueError("set this to a channel's ID, or give groups theirs in TOOLBRIDGE_SLACK_CHANNELS")
        return channel

    def channels_for(self, request: Request) -> list[str]:
        """A request for anyone, or for a group that has no channel, goes to the general one.

        A tenant's goes to the tenant's own channel or to none, since anyone in a channel can read it.
        """
        if request.tenant:
            return [own] if (own := self.tenant_channels.get(request.tenant)) else []
        escalated_to = (group for step in request.escalations or () for group in step.groups)
        named = (
            self.channels.get(group, self.channel) for group in [*(request.groups or [""]), *escalated_to]
        )
        return [channel for channel in dict.fromkeys(named) if channel]
