"""Pausing and resuming."""

import asyncio
from datetime import UTC, datetime

from temporalio.client import Client

from toolbridge.activities.tools.pauses import TRUSTED_FOR_SECONDS, PauseReader
from toolbridge.errors import ToolbridgeError, Unreachable
from toolbridge.presentation.quotas import pause_target
from toolbridge.records import names
from toolbridge.records.pauses import NO_TENANT, Pause, PauseChange
from toolbridge.settings import Settings
from toolbridge.temporal.presence import offered

from .starting import checked

_MOST_PAUSES = 500  # they must fit a payload
_SECONDS_TO_SHOW = 30


async def pause(temporal: Client, settings: Settings, **fields: object) -> Pause:
    asked = checked(Pause, at=datetime.now(UTC), **fields)
    if not asked.reason:
        raise ToolbridgeError("reason: say why it is paused, for whoever finds it so.")
    # A misspelt name would stop nothing, and say nothing.
    if (
        asked.tool
        and (known := await offered(temporal, settings.task_queue, "tool"))
        and asked.tool not in known
    ):
        raise ToolbridgeError(f"No worker has a tool named {asked.tool!r}, so nothing was paused.")
    if (
        asked.agent
        and (known := await offered(temporal, settings.task_queue, "agent"))
        and asked.agent not in known
    ):
        raise ToolbridgeError(f"No worker has an agent named {asked.agent!r}, so nothing was paused.")
    await _change(temporal, settings, PauseChange(pause=asked))
    await asyncio.sleep(TRUSTED_FOR_SECONDS)
    return asked


async def resume(temporal: Client, settings: Settings, **fields: object) -> None:
    asked = checked(Pause, at=datetime.now(UTC), **fields)
    active = (await PauseReader(temporal, settings).read()).active
    tenants = {pause.tenant for pause in active if (pause.tool, pause.agent) == (asked.tool, asked.agent)}
    if asked.tenant not in tenants:
        if None in tenants:
            raise ToolbridgeError(
                "That pause holds for all tenants, so only someone who reaches all can lift it."
            )
        if asked.tenant is None and NO_TENANT in tenants:
            asked.tenant = NO_TENANT
    await _change(temporal, settings, PauseChange(pause=asked, lifts=True))


async def _change(temporal: Client, settings: Settings, change: PauseChange) -> None:
    reader, target = PauseReader(temporal, settings), change.pause.target
    before = await reader.read()
    is_paused = target in (pause.target for pause in before.active)
    if change.lifts and not is_paused:
        raise ToolbridgeError(f"There is no pause of {pause_target(change.pause)}. Name it as it was paused.")
    if not is_paused and len(before.active) >= _MOST_PAUSES:
        raise ToolbridgeError(
            f"The limit of {_MOST_PAUSES} pauses is reached. Pause for all tenants, or resume some."
        )
    await temporal.start_workflow(
        names.PAUSES_WORKFLOW,
        before,  # read only if the last such workflow has ended
        id=reader.id,
        task_queue=settings.task_queue,
        start_signal=names.CHANGE,
        start_signal_args=[change],
        static_summary="Keeps what is paused",
    )
    try:
        # History does not show a signal until the workflow task that was under way has ended.
        async with asyncio.timeout(_SECONDS_TO_SHOW):
            while (target in (pause.target for pause in (await reader.read()).active)) == change.lifts:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise Unreachable("It was sent, and does not show yet. Look at what is paused.") from None
