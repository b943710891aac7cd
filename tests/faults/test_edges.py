"""Roads to a second payment, or to a wrong word about the first, that need no crash."""

import asyncio
import os
import subprocess

import pytest
import temporalio.client
import zstandard
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker

from tests.support.agents import Till, by_order, echo, scripted
from tests.support.histories import executions
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import Agent, Approval, RunFailed, ToolError, tool
from toolbridge.plugin import AgentsPlugin
from toolbridge.temporal.devserver import temporal_cli
from toolbridge.testing import call
from toolbridge.worker import serve as serving
from toolbridge.workflows.run import continuation
from toolbridge.workflows.run.state import State

PAY = call("pay", order="A", cents=500)
SCRIPT = [PAY, "Done."]


class NotFoundError(Exception):
    pass


class Report(Exception):
    pass


def failing_after(name, error):
    class Inbound(ActivityInboundInterceptor):
        async def execute_activity(self, input):
            result = await super().execute_activity(input)
            if input.args and getattr(input.args[0], "effect", None) and input.args[0].tool == name:
                raise error
            return result

    class Failing(Interceptor):
        def intercept_activity(self, next):
            return Inbound(next)

    return Failing()


@pytest.mark.parametrize(
    "error",
    [
        NotFoundError("no such row"),
        ApplicationError("x", type="NotFoundError"),
        Report(),
        asyncio.CancelledError(),
    ],
    ids=repr,
)
async def test_an_interceptors_exception_after_an_effect_is_no_proof_that_it_never_began(client, error):
    till, queue = Till(), client.settings.task_queue
    plugin = AgentsPlugin([scripted(SCRIPT, till.tool)], task_queue=queue)
    temporal = await temporalio.client.Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[plugin])
    async with Worker(temporal, task_queue=queue, interceptors=[failing_after("pay", error)]):
        await request_of(await client.start("agent", "Pay."), "in_doubt")
    assert len(till.runs) == 1


async def test_a_failure_that_only_looks_like_the_sdks_refusal_is_in_doubt(client, serve):
    """As from a released worker, or an interceptor on the client, where ours cannot wrap it."""
    run, attempt = await attempt_taken_by_hand(client, serve)
    await attempt.fail(ApplicationError("no such row", type="NotFoundError"))
    await request_of(run, "in_doubt")


async def attempt_taken_by_hand(client, serve):
    await serve(scripted(SCRIPT, Till(queue="payments").tool), queues=[client.settings.task_queue])
    run = await client.start("agent", "Pay.")
    queue = {"name": f"{client.settings.queue_prefix}payments"}
    poll = PollActivityTaskQueueRequest(namespace="default", task_queue=queue)
    taken = await client.temporal.workflow_service.poll_activity_task_queue(poll)
    return run, client.temporal.get_async_activity_handle(task_token=taken.task_token)


async def operate(run, verb, *options):
    (pending,) = (await run.handle.describe()).raw_description.pending_activities
    command = [
        temporal_cli(),
        "activity",
        verb,
        f"--workflow-id={run.id}",
        f"--activity-id={pending.activity_id}",
    ]
    await asyncio.to_thread(subprocess.run, [*command, *options], check=True, capture_output=True)


async def test_an_effect_that_raises_while_it_is_paused_is_not_retried(launch):
    release = asyncio.Event()

    async def hang_then_raise():
        await release.wait()
        raise OSError

    till = Till(hang_then_raise)
    run = await launch(scripted(SCRIPT, till.tool))
    await eventually(lambda: till.runs)
    await operate(run, "pause")
    release.set()
    await request_of(run, "in_doubt")
    assert len(till.runs) == 1


@pytest.mark.parametrize("options", [(), ("--reset-attempts",)], ids=["unpause", "reset_attempts"])
async def test_an_effect_that_temporal_hands_out_again_is_refused(client, serve, options):
    run, attempt = await attempt_taken_by_hand(client, serve)
    await operate(run, "pause")
    await attempt.fail(OSError())  # as a released worker does, in a way that allows a retry
    till = Till(queue="payments")
    await serve(scripted(SCRIPT, till.tool), queues=[f"{client.settings.queue_prefix}payments"])
    await operate(run, "unpause", *options)
    assert "paused or reset" in (await request_of(run, "in_doubt")).doubt
    assert till.runs == []


@pytest.mark.hasty
@pytest.mark.history
async def test_a_cancellation_is_not_lost_to_a_vote_that_would_continue_as_new(client):
    till = Till(approval=Approval(quorum=2))
    agent = scripted(SCRIPT, till.tool)
    async with serving(client, [agent]):
        run = await client.start("agent", "Pay.")
        request = await request_of(run)
    for _ in range(40):  # so that the next task is told to continue
        await run.handle.signal("noise")
    await run.cancel()
    await run.handle.signal("decide", {"request_id": request.id, "action": "approve", "by": "reviewer-1"})
    async with serving(client, [agent]):
        async with asyncio.timeout(20):
            with pytest.raises(RunFailed, match="cancelled"):
                await run.result()
    assert till.runs == []


@pytest.mark.history
async def test_a_repeat_whose_first_is_edited_away_gets_its_own_turn(launch):
    till = Till(approval=True, key=by_order)
    run = await launch(scripted([[PAY, PAY], "Done."], till.tool))
    first = await request_of(run)
    await run.approve(first.id, by="reviewer-1", args={"order": "B", "cents": 500})
    second = (await next_event(run, "request", lambda event: event.call_id != first.call_id)).request
    await run.deny(second.id, by="reviewer-1")
    calls = (await run.result()).calls
    assert [(c.arguments["order"], c.outcome, c.shared_from) for c in calls] == [
        ("B", "ok", None),
        ("A", "denied", None),
    ]
    assert till.paid == [("B", 500)]


@pytest.mark.parametrize(
    "nothing", [[], {}, "", " ", (), b"", 0, iter([])], ids=lambda value: type(value).__name__
)
async def test_nothing_empty_from_reconcile_counts_as_proof(launch, nothing):
    till = Till(OSError(), reconcile=lambda args, ctx: nothing)
    assert (
        "`reconcile` returned"
        in (await request_of(await launch(scripted(SCRIPT, till.tool)), "in_doubt")).doubt
    )


@pytest.mark.history
async def test_the_line_that_compaction_keeps_of_an_edited_call_leads_with_its_denial(launch):
    seen = []

    def script(messages):
        seen.append(messages)
        return PAY if len(seen) == 1 else call("echo", text="x" * 900) if len(seen) < 8 else "Done."

    run = await launch(scripted(script, Till(approval=Approval(quorum=2)).tool, echo, context_budget=5000))
    first = await request_of(run)
    await run.approve(first.id, by="reviewer-1", args={"order": "B" * 400, "cents": 1})
    await run.deny((await request_of(run, but=[first])).id, by="reviewer-2", reason="Fraud.")
    await run.result()
    assert seen[-1][0].notice
    assert "gave: Not run: a reviewer denied it: Fraud." in seen[-1][0].text


@pytest.mark.slow
@pytest.mark.hasty
async def test_a_state_too_large_to_carry_is_compacted_and_the_choice_is_recorded(launch, monkeypatch):
    monkeypatch.setattr(continuation, "_CARRIED_BYTES", 30_000)
    monkeypatch.setattr(continuation, "_SURELY_FITS", 15_000)
    monkeypatch.setattr(State, "pack", lambda state: zstandard.compress(state.to_json(), -100_000))

    @tool(effect="read", max_result_chars=9000)
    def pay(order: str):
        """Pay."""
        return os.urandom(4000).hex()

    script = [*(call("pay", order=order) for order in "ABCD"), *[call("echo", text=".")] * 6, "Done."]
    run = await launch(scripted(script, pay, echo))
    assert ((await run.result()).compacted, len(await executions(run)) > 1) == (True, True)

    told = await story(run)
    monkeypatch.undo()  # as if a later release packed the same state much smaller
    assert await story(run) == told


async def test_halt_on_error_stops_the_calls_after_one_that_is_denied(launch):
    charge, ship = Till(approval=True), Till(name="ship")
    turn = [call("echo", text="ok"), PAY, call("ship", order="A", cents=0)]
    agent = scripted([turn, "Done."], charge.tool, ship.tool, echo, parallel_calls=False, halt_on_error=True)
    run = await launch(agent)
    await run.deny((await request_of(run)).id, by="reviewer-1", reason="Fraud.")
    result = await run.result()
    assert ([c.outcome for c in result.calls], ship.runs, result.stopped) == (
        ["ok", "denied", "stopped"],
        [],
        "done",
    )
    assert result.calls[2].result == "Not run: an earlier call of this turn failed or was denied."


@pytest.mark.history
async def test_halt_on_error_holds_for_one_turn_only(launch):
    till = Till(ToolError("Declined."))
    script = [[PAY, PAY], [PAY, call("nonesuch"), PAY], "Done."]
    result = await (
        await launch(scripted(script, till.tool, parallel_calls=False, halt_on_error=True))
    ).result()
    assert [c.outcome for c in result.calls] == ["error", "stopped", "ok", "invalid", "stopped"]


def test_halt_on_error_needs_calls_in_order():
    with pytest.raises(ValueError, match="needs parallel_calls=False"):
        Agent("agent", "openai", halt_on_error=True)


async def test_a_wrapper_that_hands_back_a_generator_is_not_a_good_result(launch):
    def lines():
        yield "never run"

    @tool
    def pay(order: str, cents: int):
        """Pay."""
        return lines()

    assert "generator" in (await request_of(await launch(scripted(SCRIPT, pay)), "in_doubt")).doubt


@pytest.mark.parametrize(("effect", "outcome"), [("read", "error"), ("once", "ok")])
async def test_binary_data_is_no_result_and_does_not_undo_an_effect(launch, effect, outcome):
    @tool(effect=effect)
    def scan():
        """Scan."""
        return b"\xff"

    (made,) = (await (await launch(scripted([call("scan"), "Done."], scan))).result()).calls
    assert (made.outcome, "xff" in made.result) == (outcome, False)
