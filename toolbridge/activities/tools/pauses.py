"""Learning what is paused, and waking the runs that wait for that to end."""

import asyncio
from contextlib import suppress

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError

from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.pauses import PauseChange, PauseCheck, Pauses, PauseSubject
from toolbridge.settings import Settings
from toolbridge.temporal.finding import described

TRUSTED_FOR_SECONDS = 1.0
"""A worker acts on a reading that began this long ago. `client.pause` waits as long before it returns."""
_WAKINGS_PER_SECOND = 20


class PauseReader:
    """It reads history, which needs no worker. Deployments in a namespace differ in their queue prefix."""

    def __init__(self, temporal: Client, settings: Settings) -> None:
        self.id = f"toolbridge-pauses-{digest(settings.queue_prefix)[:16]}"
        self._temporal = temporal
        self._known: tuple[object, Pauses] = None, Pauses()
        self._reading: tuple[float, asyncio.Task[Pauses]] | None = None

    async def read(self) -> Pauses:
        if (log := await described(self._temporal.get_workflow_handle(self.id))) is None:
            return Pauses()
        position, (known_at, pauses) = (log.run_id, log.history_length), self._known
        if position != known_at:
            self._known = position, (pauses := await self._fold(log.run_id))
        return pauses

    async def _fold(self, run_id: str) -> Pauses:
        pauses, decode = Pauses(), self._temporal.data_converter.decode
        async for event in self._temporal.get_workflow_handle(self.id, run_id=run_id).fetch_history_events():
            if started := event.workflow_execution_started_event_attributes.input.payloads:
                (pauses,) = await decode(started, [Pauses])
            elif (signal := event.workflow_execution_signaled_event_attributes).signal_name == names.CHANGE:
                with suppress(ValueError):  # the workflow drops a malformed signal too
                    pauses = pauses.after(*await decode(signal.input.payloads, [PauseChange]))
        return pauses

    @activity.defn(name=names.CHECK_PAUSE)
    async def check(self, subject: PauseSubject) -> PauseCheck:
        """All of a worker's attempts share one reading a second."""
        now = asyncio.get_running_loop().time()
        if self._reading is None or now >= self._reading[0] + TRUSTED_FOR_SECONDS:
            self._reading = now, asyncio.create_task(self.read())
        pauses = await asyncio.shield(self._reading[1])
        return PauseCheck(pause=next((pause for pause in pauses.active if pause.stops(subject)), None))


@activity.defn(name=names.WAKE_PAUSED)
async def wake_paused() -> None:
    """A few at a time, so that the system downstream meets no stampede."""
    temporal, waiting = activity.client(), f"{names.WAITING_ATTRIBUTE} = '{names.PAUSED}'"
    with heartbeats():
        await asyncio.sleep(TRUSTED_FOR_SECONDS)
        query = f"WorkflowType = '{names.WORKFLOW}' AND {names.IS_OPEN} AND {waiting}"
        for id in reversed([run.id async for run in temporal.list_workflows(query)]):  # the oldest first
            with suppress(RPCError):  # it has ended
                await temporal.get_workflow_handle(id).signal(names.RESUMED)
            await asyncio.sleep(1 / _WAKINGS_PER_SECOND)
