import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.agents import Till, by_order, echo, scripted
from tests.support.histories import executions
from tests.support.resetting import reset, reset_to, scheduled
from tests.support.waiting import eventually, next_event, request_of
from toolbridge import NOT_HAPPENED, ToolContext, tool
from toolbridge.client.reading.watch import snapshot
from toolbridge.records import names
from toolbridge.testing import call
from toolbridge.workflows.calls import recovery

PAY = call("pay", order="A", cents=500)
SECOND = timedelta(seconds=1)
TASK_DONE = "workflow_task_completed_event_attributes"
READS = [call("echo", text="x")] * 6


async def paid_and_reset(launch, till):
    """Reset to just after the approval, which Temporal therefore replays."""
    run = await launch(scripted([PAY, "Done."], till.tool))
    await run.approve((await request_of(run)).id, by="reviewer-1")
    await run.result()
    await reset_to(run, "pay")
    return run


@pytest.mark.slow
@pytest.mark.history
@pytest.mark.parametrize("effect", ["once", "idempotent"])
async def test_after_a_reset_an_effect_is_in_doubt_before_it_runs(launch, effect):
    till = Till(approval=True, effect=effect)
    run = await paid_and_reset(launch, till)
    doubt = await request_of(run, "in_doubt")
    assert "reset" in doubt.doubt
    await run.resolve(doubt.id, by="reviewer-1", happened=True)
    await run.result()
    assert len(till.runs) == 1


async def test_after_a_reset_reconcile_gets_the_same_key(launch):
    till = Till(
        approval=True, reconcile=lambda a, ctx: "found" if ctx.idempotency_key in till.keys else NOT_HAPPENED
    )
    run = await paid_and_reset(launch, till)
    assert ((await run.result()).calls[0].result, len(till.runs)) == ("found", 1)


async def test_after_a_reset_a_key_that_is_done_gives_its_result(launch):
    till = Till(approval=True, effect="idempotent", key=by_order)
    (made,) = (await (await paid_and_reset(launch, till)).result()).calls
    assert (made.result.endswith("That call gave: paid 500"), len(till.runs)) == (True, 1)


@pytest.mark.slow
async def test_a_second_reset_does_not_replay_the_word_that_cleared_the_first(launch):
    till = Till(approval=True, timeout=SECOND)
    run = await paid_and_reset(launch, till)
    first = await request_of(run, "in_doubt")
    await run.resolve(first.id, by="reviewer-1", happened=False)
    await run.result()
    events = (await executions(run))[0].events
    attempts = [e.activity_task_scheduled_event_attributes for e in events]
    await reset(
        run, [a for a in attempts if a.activity_type.name == "pay"][-1].workflow_task_completed_event_id
    )
    await request_of(run, "in_doubt", but=[first])
    assert len(till.runs) == 2


@pytest.mark.slow
@pytest.mark.hasty
@pytest.mark.history
@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_reset_on_either_side_of_continue_as_new(launch, when):
    till = Till()
    run = await launch(scripted([*READS, PAY, "Done."], till.tool, echo))
    await run.result()
    chain = await executions(run)
    paying = next(history for history in chain if scheduled(history, "pay"))
    assert paying is not chain[0]
    if when == "before":  # to the very task that continued, so that no activity sees the reset execution
        continued = chain[0].events[-1].workflow_execution_continued_as_new_event_attributes
        await reset(run, continued.workflow_task_completed_event_id, chain[0].run_id)
    else:
        await reset(run, scheduled(paying, "pay"), paying.run_id)
    await run.resolve((await request_of(run, "in_doubt")).id, by="reviewer-1", happened=True)
    assert (len((await run.result()).calls), len(till.runs)) == (7, 1)


@pytest.mark.slow
@pytest.mark.history
async def test_after_a_reset_a_reworded_effect_is_not_repeated_on_the_word_of_reconcile(launch):
    wordings = iter([call("pay", order="A", cents=500), call("pay", order="a", cents=500)])
    till = Till(
        reconcile=lambda args, ctx: "found" if ctx.idempotency_key in till.keys else NOT_HAPPENED,
        timeout=SECOND,
        settle=timedelta(0),
    )
    run = await launch(scripted(lambda said: next(wordings) if len(said) == 1 else "Done.", till.tool))
    await run.result()
    await reset_to(run, names.MODEL)
    doubt = await request_of(run, "in_doubt")
    assert (doubt.args["order"], "in other words" in doubt.doubt, len(till.runs)) == ("a", True, 1)
    await run.resolve(doubt.id, by="reviewer-1", happened=True)
    await run.result()
    assert await (await snapshot(run._temporal, run.id)).execution.replay(), "its story needs no worker"


@pytest.mark.parametrize("forgotten", [False, True])
async def test_after_a_reset_an_idempotent_attempt_is_repeated_while_downstream_knows_its_key(
    launch, monkeypatch, forgotten
):
    keys, over = [], asyncio.Event()

    @tool(effect="idempotent", key=by_order)
    async def pay(order: str, cents: int, ctx: ToolContext):
        """Its first attempt outlasts the test."""
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            await over.wait()
            raise ConnectionError  # a result would keep the stopping worker waiting for the key's lock

    run = await launch(scripted([PAY, "Done."], pay))
    await eventually(lambda: keys)
    if forgotten:
        monkeypatch.setattr(recovery, "KEY_LIFETIME", timedelta(0))
    await reset_to(run, "pay")
    await (request_of(run, "in_doubt") if forgotten else run.result())
    assert keys == [keys[0]] * (1 if forgotten else 2)
    over.set()  # or the worker would wait for it


@pytest.mark.slow
@pytest.mark.history
async def test_a_reset_after_the_deadline_does_not_say_that_a_payment_was_not_run(launch):
    till = Till()
    run = await launch(scripted([PAY, "Done."], till.tool, deadline=4 * SECOND))
    await run.result()
    passed = (await run.status()).closed_at + 4 * SECOND
    await eventually(lambda: datetime.now(UTC) > passed)
    await reset_to(run, "pay")
    doubt = await request_of(run, "in_doubt")
    assert ("reset" in doubt.doubt, doubt.reruns) == (True, False)
    await run.resolve(doubt.id, by="reviewer-1", happened=True)
    result = await run.result()
    assert (result.stopped, result.calls[0].outcome, len(till.runs)) == ("deadline", "ok", 1)


@pytest.mark.slow
@pytest.mark.history
@pytest.mark.parametrize("point", [1, -1], ids=["review", "open_request"])
async def test_after_a_reset_a_request_warns_and_a_denial_does_not_say_not_run(launch, point):
    till = Till(approval=True)
    run = await launch(scripted([PAY, "Done."], till.tool))
    first = await request_of(run)
    await run.handle.signal("noise")
    await next_event(run, "notice")
    tasks = [e.event_id for e in (await run.handle.fetch_history()).events if e.HasField(TASK_DONE)]
    await run.approve(first.id, by="reviewer-1")
    await run.result()
    await reset(run, tasks[point], replay_signals=False)
    request = (await next_event(run, "request", lambda event: event.request.doubt)).request
    assert (request.kind, request.doubt) == ("approval", recovery.RESET_WARNING)
    await run.deny(request.id, by="reviewer-2")
    (made,) = (await run.result()).calls
    assert (made.outcome, "not run" in made.result.lower(), len(till.runs)) == ("denied", False, 1)
    assert "may have happened" in made.result


@pytest.mark.slow
async def test_after_a_reset_a_cancelled_call_is_in_doubt(launch):
    till = Till(approval=True, timeout=SECOND)
    run = await launch(scripted([PAY, "Done."], till.tool))
    await run.approve((await request_of(run)).id, by="reviewer-1")
    await run.result()
    await reset_to(run, names.REVIEW, replay_signals=False)
    await request_of(run)
    await run.cancel()
    await run.resolve((await request_of(run, "in_doubt")).id, by="reviewer-1", happened=False)
    assert ((await next_event(run, "call")).call.outcome, len(till.runs)) == ("stopped", 1)
