"""A real Temporal server and real workers, with the methods of `StandIn` that a calm scenario uses."""

import asyncio
from contextlib import asynccontextmanager

from toolbridge import Client, connect
from toolbridge.worker import serve

_QUIET_SECONDS = 1.5
"""Longer than the pause before a first retry."""


class RealServer:
    faults = ()

    def __init__(self, client):
        self.temporal, self._queue = client.temporal, client.settings.task_queue
        self._workers, self._stop = [], asyncio.Event()

    @asynccontextmanager
    async def running(self):
        try:
            yield self
        finally:
            await self.stop_worker()
            await asyncio.gather(*self._workers)

    async def start_worker(self, agents, settings):
        await self.stop_worker()
        started, stop = asyncio.Event(), asyncio.Event()
        client, self._stop = Client((await connect()).temporal, settings), stop

        async def work():
            async with serve(client, agents):
                started.set()
                await stop.wait()

        self._workers.append(asyncio.create_task(work()))
        await started.wait()

    async def stop_worker(self):
        self._stop.set()

    def shuffle(self, seed):
        pass

    async def settle(self, seconds=0):
        await asyncio.sleep(seconds)
        before = None
        while before != (now := await self._describe_open()) or self._has_work(now):
            before = now
            await asyncio.sleep(_QUIET_SECONDS)

    def _has_work(self, described):
        return not self._stop.is_set() and any(waits for _, _, waits in described.values())

    async def open_workflows(self):
        return {id: (kind, position) for id, (kind, position, _) in (await self._describe_open()).items()}

    async def _describe_open(self):
        found = {}
        async for listed in self.temporal.list_workflows(f"TaskQueue = '{self._queue}'"):
            run = await self.temporal.get_workflow_handle(listed.id).describe()
            raw = run.raw_description
            if run.close_time is None:
                working = [each for each in raw.pending_activities if each.activity_type.name != "refund"]
                waits = raw.HasField("pending_workflow_task") or bool(working)
                found[run.id] = run.workflow_type, (run.run_id, run.history_length), waits
        return found
