"""A stand-in for Temporal's server and for its SDK's core, in memory and on a virtual clock.

All above the core is real: the Python SDK, and toolbridge's workflows, activities, interceptors and client.
"""

import asyncio
from contextlib import asynccontextmanager

import pytest
import temporalio.client
from obstore.store import MemoryStore, S3Store
from temporalio.api.enums.v1 import EventType
from temporalio.converter import DataConverter
from temporalio.worker import Replayer

from toolbridge.activities.runtime.registry import Registry
from toolbridge.temporal.converter import with_records
from toolbridge.worker.queue_worker import QueueWorker

from .execution import NAMESPACE
from .server import Server
from .service import Service
from .workers import Process, TaskFailed, Workflows

STORE = "s3://simulation"
"""A bucket that is kept in memory."""
_STORED = MemoryStore()
_CONVERTER = with_records(DataConverter.default)


class StandIn:
    """What a scenario is played on. `RealServer` has the same methods, but for those that crash workers."""

    def __init__(self):
        self.server = Server()
        self.faults = self.server.faults
        self.temporal = self._connect("client's call")
        self._processes = []

    def _connect(self, kind):
        service = Service(self.server, kind)
        return temporalio.client.Client(service, namespace=NAMESPACE, data_converter=_CONVERTER)

    @asynccontextmanager
    async def running(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Replayer, "replay_workflow", lambda *args: self._replay(*args))
            patch.setattr(S3Store, "from_url", lambda *args, **options: _STORED)
            _STORED.delete([each["path"] for each in _STORED.list().collect()])
            try:
                yield self
            finally:
                await self._shut_down()

    async def _replay(self, replayer, history):
        """The real replayer needs the core, so a client replays the activations that history stands for."""
        config, events = replayer.config(), history.events
        last = max(e.event_id for e in events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED)
        run = next(
            run
            for run in self.server.executions.values()
            if run.workflow_id == history.workflow_id and run.history[last - 1 : last] == [events[last - 1]]
        )
        workflows = Workflows("replay", config["workflows"], config["data_converter"], config["interceptors"])
        try:
            tasks = [task for task in run.tasks if task.started_event_id < last]
            workflows.replay(run, tasks, run.start.original_execution_run_id)
        except TaskFailed as failure:
            self.faults.append(f"A client could not replay {run.workflow_id}: {failure}")
        finally:
            workflows.evict()

    async def _shut_down(self):
        self.server.worker = None
        for process in self._processes:
            self.thaw(process)
            process.evict()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)

    def suggest_continuing_at(self, events):
        self.server.long_history = events

    async def start_worker(self, agents, settings):
        temporal = self._connect("worker's call")
        registry = Registry(agents, settings)
        queues = [
            QueueWorker(temporal, registry, queue) for queue in (*registry.queues, registry.calls_queue)
        ]
        self.server.worker = Process(self.server, temporal, queues)
        self._processes.append(self.server.worker)

    async def stop_worker(self):
        """It takes nothing new, and finishes what it has."""
        self.server.worker = None

    def freeze_worker(self):
        process, self.server.worker = self.server.worker, None
        process.frozen = True
        return process

    def thaw(self, process):
        asyncio.get_running_loop().thaw(process)

    def shuffle(self, seed):
        self.server.shuffle(seed)

    async def hold_tasks(self, held):
        """Before they are let go, all else that can happen does."""
        if self.server.holds_tasks:
            await self.server.run()
        self.server.holds_tasks = held

    async def move(self, moves):
        await self.server.run(moves)

    async def settle(self, seconds=0):
        """Until nothing is left to do, after `seconds` and the pause before a first retry."""
        await self.hold_tasks(False)
        await asyncio.sleep(seconds + 1.2)
        await self.server.run()

    async def open_workflows(self):
        """By ID: the type, and a value that changes whenever the workflow moves."""
        runs = self.server.open_executions()
        return {run.workflow_id: (run.type, (run.run_id, len(run.history))) for run in runs}
