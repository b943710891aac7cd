"""A worker is killed at each point where work passes between a parent, a child and a callback."""

import json

import pytest

from tests.support.waiting import eventually, next_event, request_of

pytestmark = pytest.mark.slow

POINTS = ["handing-over", "first-turn", "request", "after", "callback", "accounting", "handed-back"]


@pytest.mark.parametrize("point", POINTS)
async def test_a_refund_through_a_child_and_a_callback_is_paid_once(client, fleet, point):
    async def crash_if(*points):
        if point in points:
            if point not in ("request", "callback"):
                await fleet.reached(point)
            worker.kill()
            fleet.release(point)
            await fleet.worker()

    fleet.hold(point)
    worker = await fleet.worker()
    run = await client.start("triage", json.dumps({"tool": "awaited", "order": "A", "cents": 5400}))
    await crash_if("handing-over", "first-turn")
    request = await request_of(run)
    await crash_if("request")
    child = client.run(request.workflow_id)
    await child.approve(request.id, by="reviewer-1")
    await crash_if("after")
    await (request_of(run, "in_doubt") if point == "after" else next_event(run, "pending"))
    await crash_if("callback")
    await eventually(fleet.payments)
    await child.complete(request.call_id, result="The bank has paid.")
    await crash_if("accounting", "handed-back")
    assert ((await run.result()).text, len(fleet.requests())) == ("The bank has paid.", 1)
    events = (await run.handle.fetch_history()).events
    assert sum(e.HasField("child_workflow_execution_started_event_attributes") for e in events) == 1
