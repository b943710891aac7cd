"""Reading a run's histories, and saving them for tests/test_replay.py."""

import json
import re
from pathlib import Path

from tests.support.waiting import eventually

FOLDER = Path(__file__).parent.parent / "histories"


async def executions(run):
    """The run's histories, oldest first."""
    chain, run_id = [], None
    while not chain or run_id:
        chain.insert(0, await run._temporal.get_workflow_handle(run.id, run_id=run_id).fetch_history())
        run_id = chain[0].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return chain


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
    query = f"TaskQueue = '{client._settings.task_queue}'"

    async def all_closed():
        runs = [run async for run in client.temporal.list_workflows(query)]
        return all(run.close_time for run in runs) and runs

    for number, run in enumerate(sorted(await eventually(all_closed), key=lambda run: run.close_time), 1):
        history = await client.temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
        saved = {"workflowId": run.id, **_anonymous(history.to_json_dict())}
        (FOLDER / f"{name}.{number}.json").write_text(json.dumps(saved, separators=(",", ":")) + "\n")
