"""A workflow that schedules whatever it is given, as anyone in a namespace can."""

from datetime import timedelta

from temporalio import workflow
from temporalio.worker import Worker

from tests.support.agents import unique
from toolbridge.records import names
from toolbridge.records.tasks import Report, ToolTask


@workflow.defn(name=names.WORKFLOW, sandboxed=False)
class Forger:
    _task = None

    @workflow.run
    async def run(self, queue: str) -> Report:
        await workflow.wait_condition(lambda: self._task is not None)
        fresh = {"run_id": workflow.info().run_id}
        return await workflow.execute_activity(
            self._task.tool,
            self._task.model_copy(update=fresh),
            task_queue=queue,
            result_type=Report,
            start_to_close_timeout=timedelta(seconds=30),
        )

    @workflow.signal
    def schedule(self, task: ToolTask) -> None:
        self._task = task


async def scheduled_by_hand(client, queue, task, *, id=None, own_first_run=True):
    async with Worker(client.temporal, task_queue=(own := unique()), workflows=[Forger]):
        handle = await client.temporal.start_workflow(Forger.run, queue, id=id or unique(), task_queue=own)
        if own_first_run:
            task = task.model_copy(deep=True)
            task.scope.first_run_id = handle.result_run_id
        await handle.signal(Forger.schedule, task)
        return await handle.result()


async def task_of(run, tool):
    """The queue and the task of the run's first attempt."""
    for event in (await run.handle.fetch_history()).events:
        if (scheduled := event.activity_task_scheduled_event_attributes).activity_type.name == tool:
            return scheduled.task_queue.name, ToolTask.model_validate_json(scheduled.input.payloads[0].data)
    raise AssertionError(f"{tool} was never scheduled")
