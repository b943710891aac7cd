"""The chaos run's figure for recovery."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from temporalio.client import WorkflowHistory

from tests.chaos.audit import recovery

HISTORY = Path(__file__).parent.parent / "histories" / "killed_before_the_effect.1.json"


@pytest.mark.parametrize(("after_the_timeout", "counts"), [(-1, True), (0.001, False), (600, False)])
def test_a_kill_counts_only_if_it_came_before_the_task_timed_out(after_the_timeout, counts):
    events = WorkflowHistory.from_json("run", HISTORY.read_text()).events
    lost = next(e for e in events if e.HasField("activity_task_timed_out_event_attributes"))
    taken = events[lost.activity_task_timed_out_event_attributes.started_event_id - 1]
    taken.activity_task_started_event_attributes.identity = "41@host"  # saved histories name no machine
    killed = lost.event_time.ToNanoseconds() / 1e9 + after_the_timeout

    found = recovery(events, SimpleNamespace(killed_at={41: killed}, disturbances=[]))

    took = events[-1].event_time.ToNanoseconds() / 1e9 - killed
    assert (found and found[0]) == (pytest.approx(took) if counts else None)
