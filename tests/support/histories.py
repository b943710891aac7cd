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
from toolbridge.worker.queue_worker import WORKFLOWS
from toolbridge.workflows.run.workflow import AgentRun

FOLDER = Path(__file__).parent.parent / "histories"
"""A run's history has its events and final state beside it in `stories`. `others` has the other workflows."""
TODAYS = FOLDER / f"format-{names.FORMAT}"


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
    """The events and the final state that today's code makes of a run's saved history."""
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
        workflows=WORKFLOWS,
        data_converter=with_records(DataConverter.default),
        interceptors=[Capture()],
        debug_mode=True,
    )
    await replayer.replay_workflow(
        WorkflowHistory.from_json(saved["workflowId"], {"events": saved["events"]})
    )
    if not isinstance(runs[-1], AgentRun):
        return None
    journal = runs[-1]._journal
    state = json.loads(journal.state.to_json())
    if not journal.state.format:  # as formats 1 and 2 stored it
        state |= state.pop("released") | {"rulings": state.pop("resolutions")}
    return {
        "events": [json.loads(event.to_json()) for event in journal.events],
        "state": state,
    }


def _write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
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


async def save_histories(client, test_name, *, runs=True):
    """A history that is already saved is never replaced: it stands for workflows that a release has run.

    With `runs=False` it saves only the other workflows, of an earlier format, and leaves them open.
    """
    name, folder = re.sub(r"\W+", "_", test_name.removeprefix("test_")).strip("_"), TODAYS if runs else FOLDER
    if any(folder.glob(f"{name}.*.json")) or any(folder.glob(f"others/{name}.*.json")):
        return
    query = f"TaskQueue = '{client.settings.task_queue}'"

    async def listed():
        found = [each async for each in client.temporal.list_workflows(query)]
        for each in found if runs else ():
            with suppress(RPCError):  # a chat that the test left open, or a lock
                await client.temporal.get_workflow_handle(each.id, run_id=each.run_id).terminate()
        return (not runs or all(each.close_time for each in found)) and found

    for number, each in enumerate(sorted(await eventually(listed), key=lambda each: each.start_time), 1):
        is_run = each.workflow_type == names.WORKFLOW
        history = await client.temporal.get_workflow_handle(each.id, run_id=each.run_id).fetch_history()
        has_run = any(event.HasField("workflow_task_completed_event_attributes") for event in history.events)
        if not has_run or (is_run and not runs) or not each.workflow_type.startswith("toolbridge."):
            continue
        path = folder / ("" if is_run else "others") / f"{name}.{number}.json"
        _write(path, {"workflowId": each.id, **_anonymous(history.to_json_dict())})
        if is_run:
            _write(story_of(path), await replayed(path.read_text()))


def story_of(history):
    return history.parent / "stories" / history.name
