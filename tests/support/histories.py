"""Reading a run's histories, and saving them for tests/test_replay.py."""

import json
import re
from contextlib import suppress
from pathlib import Path

from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.service import RPCError
from temporalio.worker import Interceptor, Replayer, WorkflowInboundInterceptor

from tests.support.waiting import eventually
from toolbridge.records import names
from toolbridge.temporal.converter import with_records
from toolbridge.workflows.run import AgentRun

FOLDER = Path(__file__).parent.parent / "histories"
STORIES = FOLDER / "stories"


async def executions(run):
    """The run's histories, oldest first."""
    chain, run_id = [], None
    while not chain or run_id:
        chain.insert(0, await run._temporal.get_workflow_handle(run.id, run_id=run_id).fetch_history())
        run_id = chain[0].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return chain


async def stored(run):
    """All that Temporal keeps of the run."""
    return b"".join(
        event.SerializeToString() for history in await executions(run) for event in history.events
    )


async def replayed(text):
    """The events and the final state that today's code makes of a saved history."""
    runs = []

    class Inbound(WorkflowInboundInterceptor):
        async def execute_workflow(self, input):
            runs.append(workflow.instance())
            return await super().execute_workflow(input)

    class Capture(Interceptor):
        def workflow_interceptor_class(self, input):
            return Inbound

    saved = json.loads(text)
    replayer = Replayer(
        workflows=[AgentRun],
        data_converter=with_records(DataConverter.default),
        interceptors=[Capture()],
        debug_mode=True,
    )
    await replayer.replay_workflow(
        WorkflowHistory.from_json(saved["workflowId"], {"events": saved["events"]})
    )
    journal = runs[-1]._journal
    return {
        "events": [json.loads(event.to_json()) for event in journal.events],
        "state": json.loads(journal.state.to_json()),
    }


def _write(path, value):
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n")


def _anonymous(value):
    """Without the recording machine's name and paths, which replay does not read."""
    if isinstance(value, list):
        return [_anonymous(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("kind") == "TASK_QUEUE_KIND_STICKY":
        return {**value, "name": "sticky"}
    dropped = ("identity", "stackTrace", "binaryChecksum", "workerVersion")
    return {name: _anonymous(item) for name, item in value.items() if name not in dropped}


async def save_histories(client, test_name):
    """A history that is already saved is never replaced: it stands for runs that a release has made."""
    name = re.sub(r"\W+", "_", test_name.removeprefix("test_")).strip("_")
    if any(FOLDER.glob(f"{name}.*.json")):
        return
    query = f"TaskQueue = '{client.settings.task_queue}' AND WorkflowType = '{names.WORKFLOW}'"

    async def all_closed():
        runs = [run async for run in client.temporal.list_workflows(query)]
        for run in runs:
            with suppress(RPCError):  # a chat that the test left open
                await client.temporal.get_workflow_handle(run.id, run_id=run.run_id).terminate()
        return all(run.close_time for run in runs) and runs

    for number, run in enumerate(sorted(await eventually(all_closed), key=lambda run: run.close_time), 1):
        history = await client.temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
        saved = {"workflowId": run.id, **_anonymous(history.to_json_dict())}
        _write(path := FOLDER / f"{name}.{number}.json", saved)
        _write(STORIES / path.name, await replayed(path.read_text()))
