"""Connecting to Temporal, with toolbridge's converter and encryption."""

import asyncio
from typing import Any

import temporalio.client
from temporalio.converter import DataConverter
from temporalio.envconfig import ClientConfig
from temporalio.service import PayloadLimitsConfig

from toolbridge.errors import ToolbridgeError, Unreachable
from toolbridge.settings import Settings, environment, load_settings
from toolbridge.temporal.converter import with_records
from toolbridge.temporal.encryption import with_encryption

from .availability import unreachable
from .client import DEFAULT_ADDRESS, Client


def temporal_options(profile: str | None = None) -> dict[str, Any]:
    """Temporal's own `TEMPORAL_*` variables and profiles. `target_host` is absent if they name no server."""
    try:
        return dict(ClientConfig.load_client_connect_config(profile, override_env_vars=environment()))
    except (RuntimeError, OSError) as error:
        raise ToolbridgeError(f"Temporal's settings cannot be read: {error}") from None


async def connect(
    address: str | None = None, *, profile: str | None = None, task_queue: str | None = None
) -> Client:
    settings = load_settings()
    if task_queue:
        settings.task_queue = task_queue
    options = temporal_options(profile)
    options["target_host"] = address or options.get("target_host") or DEFAULT_ADDRESS
    return await connect_with(options, settings)


async def connect_with(options: dict[str, Any], settings: Settings) -> Client:
    address = options["target_host"]
    try:
        async with asyncio.timeout(5):
            temporal = await temporalio.client.Client.connect(
                **options,
                data_converter=with_encryption(with_records(DataConverter.default), settings.encryption_keys),
                # Our own limits keep these well under what the server takes.
                payload_limits=PayloadLimitsConfig(payloads_warn_size=2_000_000, memo_warn_size=200_000),
            )
    except (RuntimeError, ValueError, TimeoutError) as error:
        detail = "" if "refused" in str(error).lower() or not str(error) else f" ({error})"
        raise Unreachable(f"{unreachable(address)}{detail}") from None
    return Client(temporal, settings)
