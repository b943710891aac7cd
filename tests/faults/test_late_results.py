"""A worker that knows the outcome says so, and nothing starts after its run has given it up."""

import asyncio
import json
import logging
import threading
from datetime import timedelta

import pytest

from tests.support.agents import Till, scripted
from tests.support.network import Relay
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import ToolError, tool
from toolbridge.testing import call

SECOND = timedelta(seconds=1)
SCRIPT = [call("pay"), "Done."]


class SlowTill:
    """A sync tool whose first attempt outlasts its timeout, until it is released."""

    def __init__(self, error=None, **options):
        self.release, self.runs = threading.Event(), 0

        @tool(**{"timeout": SECOND} | options)
        def pay():
            """Pay."""
            self.runs += 1
            if self.runs == 1:
                self.release.wait(60)
                if error:
                    raise error
            return "paid"

        self.tool = pay


def messages(caplog):
    return [record.getMessage() for record in caplog.records]


@pytest.mark.history
async def test_a_late_result_settles_the_doubt_and_withdraws_its_request(launch, caplog):
    till = SlowTill()
    run = await launch(scripted(SCRIPT, till.tool))
    await request_of(run, "in_doubt")
    till.release.set()
    (made,) = (await run.result()).calls
    assert (made.outcome, made.result, made.decisions, till.runs) == ("ok", "paid", [], 1)
    assert [(f.status, f.attempt, f.contradicts) for f in made.findings] == [("happened", 1, None)]
    assert "withdrawn" in (await next_event(run, "settled")).text
    assert "late result" in messages(caplog)


async def test_a_late_refusal_is_a_definite_failure(launch):
    till = SlowTill(ToolError("Declined."))
    run = await launch(scripted(SCRIPT, till.tool))
    await request_of(run, "in_doubt")
    till.release.set()
    assert [(made.outcome, made.result) for made in (await run.result()).calls] == [("error", "Declined.")]


@pytest.mark.slow
@pytest.mark.history
async def test_did_not_happen_runs_nothing_while_the_attempt_may_land_and_a_late_result_corrects_it(
    launch, caplog
):
    till = SlowTill(reconcile=lambda args, ctx: None, settle=60 * SECOND)
    run = await launch(scripted(SCRIPT, till.tool))
    doubt = await request_of(run, "in_doubt")
    assert 59 * SECOND < doubt.may_land_until - doubt.opened_at <= 61 * SECOND
    assert (await run.resolve(doubt.id, by="reviewer-1", happened=False)).status == "settled"
    till.release.set()
    (made,) = (await run.result()).calls
    assert (made.outcome, till.runs) == ("ok", 1)
    assert made.findings[-1].contradicts == "reviewer-1 confirmed that it did not happen."
    assert ("toolbridge.run", logging.ERROR, "late result contradicts") in caplog.record_tuples


@pytest.mark.slow
async def test_the_second_attempt_begins_only_when_the_first_can_no_longer_land(launch):
    till = Till(asyncio.Event().wait, timeout=2 * SECOND)
    run = await launch(scripted([call("pay", order="A", cents=1), "Done."], till.tool))
    doubt = await request_of(run, "in_doubt")
    await run.resolve(doubt.id, by="reviewer-1", happened=False)
    assert (await run.result()).calls[0].attempts[1].started_at >= doubt.may_land_until > doubt.opened_at


@pytest.mark.parametrize("ended", [False, True], ids=["chat", "ended"])
async def test_a_late_result_that_contradicts_a_person_after_the_call_has_closed_is_raised(
    client, serve, caplog, ended
):
    till = SlowTill(ToolError("Declined."))
    await serve(scripted(SCRIPT, till.tool))
    run = await client.start("agent", "Pay.") if ended else client.chat("agent")
    if not ended:
        await run.submit("Pay.")
    await run.resolve((await request_of(run, "in_doubt")).id, by="reviewer-1", happened=True)
    await (run.result() if ended else next_event(run, "answer"))
    till.release.set()
    await eventually(lambda: "late result contradicts" in messages(caplog))
    recorded = [event.finding.contradicts for event in await story(run) if event.kind == "finding"]
    assert recorded == ([] if ended else ["reviewer-1 confirmed that it happened."])


@pytest.mark.slow
async def test_after_a_partition_no_person_is_needed(fleet, refund, client, marked_server):
    payments = f"{client.settings.queue_prefix}payments"
    async with Relay(marked_server.address).listening() as relay:
        _, cut_off = await asyncio.gather(
            fleet.worker("--queue", client.settings.task_queue),
            fleet.worker("--queue", payments, env={"TEMPORAL_ADDRESS": relay.address}),
        )
        fleet.hold("before")
        run = await refund("once")
        await fleet.reached("before")
        relay.cut()
        fleet.release("before")
        await request_of(run, "in_doubt")
        relay.mend()
        result = await run.result()
    assert (result.text, len(fleet.requests())) == ("paid 5400", 1)
    assert f"late result workflow_id={run.id}" in cut_off.log.read_text()


@pytest.mark.slow
async def test_a_blocked_loop_is_named_in_the_log_and_needs_no_person(fleet, refund, client):
    worker = await fleet.worker()
    fleet.hold("after")
    run = await refund("once")
    await fleet.reached("after")
    await client.start("refunds", json.dumps({"block": 8}))
    await eventually(lambda: "The event loop is blocked by block." in worker.log.read_text())
    fleet.release("after")
    (made,) = (await run.result()).calls
    assert ([a.status for a in made.attempts], made.result, len(fleet.requests())) == (
        ["unknown"],
        "paid 5400",
        1,
    )
