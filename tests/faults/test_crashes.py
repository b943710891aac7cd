"""A worker process is killed, frozen or stopped at each point of a refund. The service's log is the judge."""

import asyncio
import signal
import threading
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest

from tests.support.vendor import Call, Reply, Vendor
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge.records import names


def statuses(call):
    return [attempt.status for attempt in call.attempts]


@pytest.mark.slow
@pytest.mark.history
async def test_killed_before_the_effect(fleet, refund):
    fleet.env["REFUNDS_TIMEOUT"] = "4"
    fleet.hold("before")
    doomed = await fleet.worker()
    run = await refund("reconciled")
    await fleet.reached("before")
    doomed.kill()
    await fleet.worker()
    (call,) = (await run.result()).calls
    assert (statuses(call), call.result, len(fleet.requests())) == (["unknown", "ok"], "paid 5400", 1)


@pytest.mark.slow
async def test_killed_after_the_effect_of_every_class(fleet, client):
    doomed = await fleet.worker()
    tools = ("once", "reconciled", "idempotent", "keyed", "grumbling")
    runs = {}
    for tool in tools:
        prompt = f'{{"tool": "{tool}", "order": "{tool}", "cents": 5400}}'
        runs[tool] = run = await client.start("refunds", prompt, context={"lag": 3600})
        await run.approve((await request_of(run)).id, by="reviewer-1")
    await eventually(lambda: len(fleet.payments()) == len(tools))
    doomed.kill()
    await fleet.worker()

    # Neither may tell the model that it failed, although the retry of one raises ToolError.
    for tool in ("once", "grumbling"):
        doubt = await request_of(runs[tool], "in_doubt")
        assert "Its worker stopped responding" in doubt.doubt
        await runs[tool].resolve(doubt.id, by="reviewer-1", happened=True, result="seen in the ledger")
    results = {tool: await run.result() for tool, run in runs.items()}
    assert {tool: (result.text, statuses(result.calls[0])) for tool, result in results.items()} == {
        "once": ("seen in the ledger", ["unknown"]),
        "reconciled": ("found 5400", ["unknown"]),
        "idempotent": ("paid 5400", ["unknown", "ok"]),
        "keyed": ("paid 5400", ["unknown", "ok"]),
        "grumbling": ("seen in the ledger", ["unknown", "refused"]),
    }
    assert sorted(payment["order"] for payment in fleet.payments()) == sorted(tools)


@pytest.mark.slow
async def test_killed_after_the_completion_is_reported(fleet, refund, client):
    settings = client.settings
    agents, payments = await asyncio.gather(
        fleet.worker("--queue", settings.task_queue),
        fleet.worker("--queue", f"{settings.queue_prefix}payments"),
    )
    fleet.hold("after")
    run = await refund("once")
    await fleet.reached("after")
    agents.kill()  # so that the completion is in history, and no workflow task has seen it
    fleet.release("after")

    async def reported():
        return not (await run.handle.describe()).raw_description.pending_activities

    await eventually(reported)
    payments.kill()
    await fleet.worker()
    assert (statuses((await run.result()).calls[0]), len(fleet.requests())) == (["ok"], 1)


@pytest.mark.slow
@pytest.mark.history
async def test_killed_during_a_model_turn(fleet, refund):
    first = threading.Event()

    def respond(request):
        if request.results:
            return Reply(request.results[0].text)
        fault = None if first.is_set() else "stall"
        first.set()
        return Reply(calls=[Call("once", {"order": "A", "cents": 5400})], fault=fault)

    with Vendor(respond) as vendor:
        fleet.env |= vendor.env()
        doomed = await fleet.worker()
        run = await refund("once", approve=False)
        await eventually(first.is_set)
        doomed.kill()
        await fleet.worker()
        await run.approve((await request_of(run)).id, by="reviewer-1")
        result = await run.result()
    assert (result.text, result.steps, result.spend.lost_attempts, len(fleet.requests())) == (
        "paid 5400",
        2,
        1,
        1,
    )
    assert vendor.requests[0].raw == vendor.requests[1].raw


@pytest.mark.slow
async def test_killed_while_waiting(fleet, refund, client):
    doomed = await fleet.worker()
    run = await refund("once", approve=False)
    await request_of(run)
    doomed.kill()
    (request,) = await eventually(client.pending)
    await fleet.worker()
    await run.approve(request.id, by="reviewer-1")
    assert ((await run.result()).text, len(fleet.requests())) == ("paid 5400", 1)


@pytest.mark.slow
async def test_killed_just_after_the_decision(fleet, refund):
    doomed = await fleet.worker()
    run = await refund("keyed", approve=False)
    request = await request_of(run)
    await run.handle.signal("decide", {"request_id": request.id, "action": "approve", "by": "reviewer-1"})
    doomed.kill()
    await fleet.worker()
    (call,) = (await run.result()).calls
    assert (call.approved_by, len(call.requests), len(fleet.payments())) == (["reviewer-1"], 1, 1)


@pytest.mark.slow
async def test_a_frozen_worker_that_wakes_later_changes_nothing(fleet, refund):
    fleet.hold("after")
    frozen = await fleet.worker()
    run = await refund("reconciled")
    await fleet.reached("after")
    frozen.send_signal(signal.SIGSTOP)
    await fleet.worker()
    result = await run.result()
    fleet.release("after")
    frozen.send_signal(signal.SIGCONT)
    frozen.terminate()
    await eventually(lambda: frozen.poll() is not None)
    assert (result.text, len(fleet.requests()), await run.result()) == ("found 5400", 1, result)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "task", "text"),
    [("reconciled", names.RECONCILE, "found 5400"), ("idempotent", "idempotent", "paid 5400")],
)
async def test_tasks_lost_in_a_frozen_workers_polls_need_no_person(fleet, refund, client, tool, task, text):
    fleet.hold("after")
    queue = f"{client.settings.queue_prefix}payments"
    _, doomed = await asyncio.gather(
        fleet.worker("--queue", client.settings.task_queue), fleet.worker("--queue", queue)
    )
    run = await refund(tool)
    await fleet.reached("after")
    doomed.kill()

    # Which open poll gets a task is chance, so the test does the polling, and like that worker never answers.
    poll = PollActivityTaskQueueRequest(namespace="default", task_queue={"name": queue})
    for _ in range(5):  # the polls that a worker keeps open
        taken = await client.temporal.workflow_service.poll_activity_task_queue(poll)
        assert taken.activity_type.name == task
    await fleet.worker("--queue", queue)

    assert (await next_event(run, "call")).call.result == text
    assert len(fleet.payments()) == 1


@pytest.mark.slow
async def test_an_attempt_that_its_run_has_given_up_does_not_begin(fleet, refund, client):
    queue = f"{client.settings.queue_prefix}payments"
    _, frozen = await asyncio.gather(
        fleet.worker("--queue", client.settings.task_queue), fleet.worker("--queue", queue)
    )
    await (await refund("once", order="first")).result()  # by now it is certainly polling
    run = await refund("once", approve=False, order="second")
    request = await request_of(run)
    frozen.send_signal(signal.SIGSTOP)
    await run.approve(request.id, by="reviewer-1")  # the attempt goes to its open poll, and waits there

    await request_of(run, "in_doubt")
    frozen.send_signal(signal.SIGCONT)  # well within the tool's timeout
    (call,) = (await run.result()).calls
    assert (statuses(call), call.findings[0].status) == (["unknown", "ok"], "not_happened")
    frozen.terminate()
    await eventually(lambda: frozen.poll() is not None)
    assert [request["order"] for request in fleet.requests()] == ["first", "second"]


@pytest.mark.slow
async def test_a_payment_that_lands_after_the_timeout_is_found_and_not_repeated(fleet, refund):
    fleet.env |= {"REFUNDS_TIMEOUT": "1", "REFUNDS_SETTLE": "4"}
    fleet.hold("landing")
    await fleet.worker()
    run = await refund("reconciled")
    assert (await next_event(run, "finding")).finding.status == "not_happened"
    fleet.release("landing")
    (call,) = (await run.result()).calls
    assert (call.result, call.attempts[0].detail[:12], len(fleet.requests())) == (
        "paid 5400",
        "It timed out",
        1,
    )


@pytest.mark.slow
async def test_a_healthy_sync_tool_may_take_several_heartbeat_timeouts_and_starves_nobody(fleet, refund):
    fleet.env["REFUNDS_TIMEOUT"] = "120"
    fleet.hold("after")
    await fleet.worker()
    slow = await refund("once")
    await fleet.reached("after")
    until = datetime.now(UTC) + timedelta(seconds=16)
    assert (await (await refund("once", order="B")).result()).text == "paid 5400"
    await eventually(lambda: datetime.now(UTC) > until)
    fleet.release("after")
    assert (statuses((await slow.result()).calls[0]), len(fleet.requests())) == (["ok"], 2)


@pytest.mark.slow
async def test_sigterm_lets_an_effect_finish_however_long_it_takes(fleet, refund):
    fleet.env["REFUNDS_TIMEOUT"] = "120"
    fleet.hold("before")
    leaving = await fleet.worker()
    run = await refund("once")
    await fleet.reached("before")
    leaving.terminate()
    # Past the grace that reads get, and a heartbeat timeout.
    until = datetime.now(UTC) + timedelta(seconds=31)
    await fleet.worker()
    await eventually(lambda: datetime.now(UTC) > until)
    assert leaving.poll() is None
    fleet.release("before")
    assert statuses((await run.result()).calls[0]) == ["ok"]
    await eventually(lambda: leaving.poll() is not None)
    assert (leaving.returncode, len(fleet.requests())) == (0, 1)
    assert [event.request.kind for event in await story(run) if event.kind == "request"] == ["approval"]


@pytest.mark.slow
async def test_sigterm_lets_a_turn_of_ordinary_length_finish(fleet, refund):
    answered = threading.Event()
    with Vendor(lambda request: answered.wait(60) and Reply("No refund.")) as vendor:
        fleet.env |= vendor.env()
        leaving = await fleet.worker()
        run = await refund("once", approve=False)
        await eventually(lambda: vendor.requests)
        leaving.terminate()
        until = datetime.now(UTC) + timedelta(seconds=15)
        await fleet.worker()
        await eventually(lambda: datetime.now(UTC) > until)
        answered.set()
        result = await run.result()
    assert (result.text, result.spend.lost_attempts, len(vendor.requests)) == ("No refund.", 0, 1)
