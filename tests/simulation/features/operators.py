"""An operator terminates runs, and resets them to any earlier workflow task."""

from contextlib import suppress

from temporalio.service import RPCError

from tests.simulation.feature import Feature, step
from tests.support.resetting import reset


class Operators(Feature):
    @step(2)
    async def terminate(self):
        id = self.world.pick("run", self.world.statuses)

        async def terminate():
            with suppress(RPCError):  # it has just ended
                await self.world.client.run(id).handle.terminate()

        self.world.intervene("terminate", id, terminate())

    @step(2)
    async def reset(self):
        run = self.world.client.run(self.world.pick("run", self.world.runs))
        back = self.world.pick("tasks_back", range(1, 12))

        async def rewind():
            events = (await run.handle.fetch_history()).events
            tasks = [e.event_id for e in events if e.HasField("workflow_task_completed_event_attributes")]
            with suppress(RPCError):  # it has just continued as new
                if tasks:
                    await reset(run, tasks[-back:][0])

        self.world.intervene("reset", run.id, rewind())
