"""Saved runs must replay on today's code. If one fails here, put the change behind `workflow.patched`."""

import json

import pytest
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.worker import Replayer
from temporalio.workflow import NondeterminismError

from tests.support.histories import FOLDER
from toolbridge.converter import with_records
from toolbridge.workflows.run import AgentRun

SAVED = sorted(FOLDER.glob("*.json"))


async def replay(text):
    saved = json.loads(text)
    history = WorkflowHistory.from_json(saved["workflowId"], {"events": saved["events"]})
    replayer = Replayer(workflows=[AgentRun], data_converter=with_records(DataConverter.default))
    return await replayer.replay_workflow(history)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
async def test_a_saved_history_replays(path):
    assert (await replay(path.read_text())).replay_failure is None


async def test_a_history_that_the_code_would_not_make_is_caught():
    text = (FOLDER / "false_waives_it.1.json").read_text()
    broken = text.replace('"activityType":{"name":"toolbridge.review"}', '"activityType":{"name":"pay"}')
    assert broken != text
    with pytest.raises(NondeterminismError):
        await replay(broken)
