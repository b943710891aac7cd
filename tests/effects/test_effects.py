import asyncio
from datetime import timedelta

import pytest

from tests.support.agents import Till, by_order, echo, scripted
from tests.support.waiting import eventually, next_event, request_of
from toolbridge import NOT_HAPPENED, Approval, DecisionRefused, RunFailed, ToolError
from toolbridge.testing import call

PAY = call("pay", order="A", cents=500)
SCRIPT = [PAY, "Done."]
SHORT = timedelta(seconds=1)


def answers(*values):
    """A `reconcile` that gives or raises each value in turn."""
    remaining = iter(values)

    def reconcile(args, ctx):
        if isinstance(value := next(remaining), Exception):
            raise value
        return value

    return reconcile


async def hang():
    await asyncio.Event().wait()


@pytest.mark.parametrize("fault", [ConnectionError(), ValueError(), asyncio.CancelledError(), hang])
async def test_a_once_tool_is_never_retried_blindly(launch, fault):
    till = Till(fault, timeout=SHORT)
    run = await launch(scripted(SCRIPT, till.tool))
    request = await request_of(run, "in_doubt")
    assert request.expires_at is None
    with pytest.raises(DecisionRefused, match="in doubt"):
        await run.approve(request.id, by="reviewer-1")
    await run.resolve(request.id, by="reviewer-1", happened=True, result={"receipt": 7})
    made = (await run.result()).calls[0]
    assert (len(till.runs), made.outcome, made.result) == (1, "ok", '{"receipt":7}')


async def test_a_tool_error_on_the_first_attempt_is_a_definite_failure(launch):
    till = Till(ToolError("The card has expired."))
    made = (await (await launch(scripted(SCRIPT, till.tool))).result()).calls[0]
    assert (len(till.runs), made.outcome, made.result) == (1, "error", "The card has expired.")


@pytest.mark.history
async def test_running_a_gated_tool_again_takes_its_quorum_and_each_doubt_is_new(launch):
    till = Till(OSError(), OSError(), approval=Approval(quorum=2))
    run = await launch(scripted(SCRIPT, till.tool))
    approval = await request_of(run)
    for by in ("reviewer-1", "reviewer-2"):
        await run.approve(approval.id, by=by)
    doubt = await request_of(run, "in_doubt")
    assert (await run.resolve(doubt.id, by="reviewer-1", happened=False)).status == "counted"
    assert len(till.runs) == 1
    await run.resolve(doubt.id, by="reviewer-2", happened=False)
    again = await request_of(run, "in_doubt", but=[doubt])
    with pytest.raises(DecisionRefused, match="Too late"):
        await run.resolve(doubt.id, by="reviewer-3", happened=False)
    await run.resolve(again.id, by="reviewer-3", happened=True)
    await run.result()
    assert len(till.runs) == 2


async def test_an_idempotent_tool_is_retried_with_one_key_and_each_call_has_its_own(launch):
    till = Till(OSError(), effect="idempotent")
    await (await launch(scripted([PAY, PAY, "Done."], till.tool))).result()
    assert till.keys[0] == till.keys[1] != till.keys[2]


@pytest.mark.parametrize("second", [OSError(), ToolError("Already refunded.")])
async def test_after_an_unknown_outcome_no_failure_is_definite(launch, second):
    till = Till(OSError("reset by peer"), second, effect="idempotent", attempts=2)
    run = await launch(scripted(SCRIPT, till.tool))
    assert "OSError" in (await request_of(run, "in_doubt")).doubt
    assert len(till.runs) == 2


@pytest.mark.history
async def test_reconcile_finds_the_result_and_the_run_goes_on(launch):
    till = Till(OSError(), reconcile=lambda args, ctx: {"found": args.order, "key": ctx.idempotency_key})
    made = (await (await launch(scripted(SCRIPT, till.tool))).result()).calls[0]
    assert (made.outcome, made.result) == ("ok", f'{{"found":"A","key":"{till.keys[0]}"}}')
    assert len(till.runs) == 1


@pytest.mark.slow
@pytest.mark.history
async def test_not_happened_allows_another_attempt_only_after_timeout_and_settle(launch):
    till = Till(OSError(), reconcile=lambda args, ctx: NOT_HAPPENED, timeout=SHORT, settle=SHORT)
    made = (await (await launch(scripted(SCRIPT, till.tool))).result()).calls[0]
    lost, second = made.attempts
    assert second.started_at - lost.ended_at >= 2 * SHORT
    assert ([f.status for f in made.findings], made.result) == (["not_happened"] * 2, "paid 500")


async def test_an_effect_that_appears_while_settling_is_not_repeated(launch):
    till = Till(OSError(), reconcile=answers(NOT_HAPPENED, "it landed"), timeout=SHORT, settle=timedelta(0))
    made = (await (await launch(scripted(SCRIPT, till.tool))).result()).calls[0]
    assert (len(till.runs), made.result) == (1, "it landed")


@pytest.mark.parametrize(
    ("answer", "settle"), [(NOT_HAPPENED, None), (None, SHORT), (False, SHORT), (OSError(), SHORT)]
)
async def test_any_other_answer_waits_for_a_person(launch, answer, settle):
    till = Till(OSError(), reconcile=answers(answer), settle=settle)
    await request_of(await launch(scripted(SCRIPT, till.tool)), "in_doubt")
    assert len(till.runs) == 1


@pytest.mark.history
async def test_within_a_run_a_key_is_paid_and_approved_once(launch):
    till = Till(approval=True, key=by_order)
    other = call("pay", order="A", cents=1)
    run = await launch(scripted([[PAY, PAY, other], PAY, other, "Done."], till.tool))
    await run.approve((await request_of(run)).id, by="reviewer-1")
    calls = (await run.result()).calls
    assert [c.outcome for c in calls] == ["ok", "ok", "error", "ok", "error"]
    assert calls[3].result.endswith("was not run again. That call gave: paid 500")
    assert (till.paid, sum(len(c.requests) for c in calls)) == ([("A", 500)], 1)


@pytest.mark.slow
async def test_only_a_definite_non_event_frees_a_key(launch):
    till = Till(ToolError("Too much."), key=by_order)
    result = await (
        await launch(scripted([[PAY, PAY], call("pay", order="A", cents=1), "Done."], till.tool))
    ).result()
    assert [c.outcome for c in result.calls] == ["error", "error", "ok"]
    assert till.paid == [("A", 500), ("A", 1)]


async def test_a_key_is_the_same_in_every_run(client, serve):
    till = Till(ToolError("Declined."), effect="idempotent", key=by_order)
    await serve(
        scripted(lambda m: call("pay", order=m[0].text, cents=1) if len(m) == 1 else "Done.", till.tool)
    )
    for order in "AAB":
        await (await client.start("agent", order)).result()
    assert till.keys[0] == till.keys[1] != till.keys[2]


@pytest.mark.parametrize("value", [None, "", object(), 1.5])
async def test_a_key_that_could_not_protect_stops_the_call(launch, value):
    till = Till(key=lambda args, ctx: value)
    result = await (await launch(scripted(SCRIPT, till.tool))).result()
    assert (result.calls[0].outcome, till.runs) == ("error", [])


@pytest.mark.history
async def test_a_call_that_no_worker_takes_did_not_run(client, env, serve):
    env.setenv("TOOLBRIDGE_QUEUE_TIMEOUT_SECONDS", "1")
    await serve(scripted(SCRIPT, Till(queue="payments").tool), queues=[client.settings.task_queue])
    made = (await (await client.start("agent", "Pay.")).result()).calls[0]
    assert (made.outcome, made.attempts[0].status) == ("error", "no_worker")
    assert "no worker took it from the queue" in made.result


async def cancelled_record(run):
    with pytest.raises(RunFailed, match="was cancelled") as failure:
        await run.result()
    assert failure.value.cancelled
    assert (await run.status()).state == "cancelled"
    return failure.value.record


@pytest.mark.slow
@pytest.mark.history
async def test_cancelling_withdraws_requests_and_waits_for_an_effect_in_flight(launch):
    release, interrupted = asyncio.Event(), []

    async def slow():
        try:
            await release.wait()
        except asyncio.CancelledError:
            interrupted.append(True)

    flying, gated = Till(slow), Till(approval=True, name="gated")
    turn = [PAY, call("gated", order="B", cents=1)]
    run = await launch(scripted([turn, call("echo", text="never")], flying.tool, gated.tool, echo))
    request = await request_of(run)
    await eventually(lambda: flying.runs)
    await run.cancel()
    await next_event(run, "settled")
    with pytest.raises(DecisionRefused, match="withdrawn: the run was cancelled"):
        await run.approve(request.id, by="reviewer-1")

    beats = set()

    async def worker_has_heard():
        (pending,) = (await run.handle.describe()).raw_description.pending_activities
        beats.add(pending.last_heartbeat_time.ToNanoseconds())
        return len(beats) > 2  # the answer to a heartbeat carries the cancellation

    await eventually(worker_has_heard)
    release.set()
    record = await cancelled_record(run)
    assert [(c.outcome, c.result) for c in record.calls] == [
        ("ok", "paid 500"),
        ("stopped", "Not run: the run was cancelled."),
    ]
    assert (record.steps, gated.runs, interrupted) == (1, [], [])


async def test_cancelling_takes_an_attempt_off_its_queue(client, serve):
    await serve(scripted(SCRIPT, Till(queue="payments").tool), queues=[client.settings.task_queue])
    run = await client.start("agent", "Pay.")
    await next_event(run, "turn")
    await run.cancel()
    assert (await cancelled_record(run)).calls[0].outcome == "stopped"


async def test_cancelling_abandons_a_read(launch):
    till = Till(hang, effect="read")
    run = await launch(scripted(SCRIPT, till.tool))
    await eventually(lambda: till.runs)
    await run.cancel()
    assert (await cancelled_record(run)).calls[0].outcome == "stopped"


async def test_cancelling_before_any_worker_has_seen_the_run(client, serve):
    run = await client.start("agent", "Pay.")
    await run.cancel()
    till = Till()
    await serve(scripted(SCRIPT, till.tool))
    assert ((await cancelled_record(run)).steps, till.runs) == (0, [])


@pytest.mark.slow
@pytest.mark.history
async def test_cancelling_during_back_off_leaves_the_call_in_doubt_and_the_run_open(launch):
    till = Till(*[OSError()] * 9, effect="idempotent", attempts=9)
    run = await launch(scripted(SCRIPT, till.tool))
    await eventually(lambda: len(till.runs) == 3)
    await run.cancel()
    doubt = await request_of(run, "in_doubt")
    attempts = len(till.runs)
    assert attempts < 9
    assert (await run.status()).state == "waiting"
    await run.resolve(doubt.id, by="reviewer-1", happened=False)
    assert ((await cancelled_record(run)).calls[0].outcome, len(till.runs)) == ("stopped", attempts)


@pytest.mark.slow
@pytest.mark.history
async def test_the_deadline_starts_nothing_new_and_waits_for_an_effect_in_flight(launch):
    release = asyncio.Event()
    flying, gated = Till(release.wait), Till(approval=True, name="gated")
    turn = [PAY, call("gated", order="B", cents=1)]
    run = await launch(scripted([turn, "Never said."], flying.tool, gated.tool, deadline=3 * SHORT))
    assert "deadline passed" in (await next_event(run, "call")).call.result
    release.set()
    result = await run.result()
    assert (result.stopped, result.steps, [c.outcome for c in result.calls]) == (
        "deadline",
        1,
        ["ok", "stopped"],
    )
