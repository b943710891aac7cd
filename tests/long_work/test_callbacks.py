"""A tool returns `Pending`, and its result comes later."""

import asyncio
from datetime import timedelta

import pytest

from tests.cli.invoking import cli, cli_json
from tests.support.agents import Till, by_order, echo, scripted
from tests.support.histories import executions
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import (
    NOT_HAPPENED,
    DecisionRefused,
    Guard,
    Pending,
    RunFailed,
    ToolbridgeError,
    ToolContext,
    ToolError,
    tool,
)
from toolbridge.testing import Harness, call
from toolbridge.worker import serve as serve_agents

COLLECT = call("collect", order="A")
SCRIPT = [COLLECT, "Done."]


class Courier:
    def __init__(self, first=None, wait=timedelta(days=14), **options):
        self.calls = []

        async def collect(order: str, ctx: ToolContext) -> Pending:
            """Collect a parcel."""
            self.calls.append(ctx)
            if first:
                await first(ctx)
            return Pending("Waiting for the parcel.", timeout=wait)

        self.tool = tool(**options)(collect)


async def wait_of(run):
    return (await next_event(run, "pending")).wait


@pytest.mark.history
async def test_a_call_waits_outside_the_inbox_and_holds_up_no_other(client, launch):
    run = await launch(scripted([[COLLECT, call("echo", text="hi")], "Done."], Courier().tool, echo))
    wait = await wait_of(run)
    assert (await next_event(run, "call")).call.tool == "echo"
    (listed,) = await eventually(lambda: client.runs(state="waiting"))
    assert (listed.waits, (await run.status()).waits, await client.pending()) == ([wait], [wait], [])
    assert not (await run.handle.describe()).raw_description.pending_activities
    details = (await run.handle.query("__temporal_workflow_metadata")).current_details
    for shown in (
        details,
        (await cli("list", "--state", "waiting")).stdout,
        (await cli("show", run.id)).stdout,
    ):
        assert "Waiting for the parcel." in shown
        assert f"{wait.until:%Y-%m-%d %H:%M}" in shown
    assert (await cli_json("complete", run.id, wait.call_id, "--result", "Received."))["status"] == "settled"
    assert [(made.outcome, made.result) for made in (await run.result()).calls] == [
        ("ok", "Received."),
        ("ok", "hi"),
    ]


@pytest.mark.history
async def test_the_first_completion_stands_even_before_the_tool_has_returned(client, launch):
    verdicts = []

    async def call_back(ctx):
        own = client.run(ctx.workflow_id)
        verdicts.append(await own.complete(ctx.call_id, result={"state": "damaged"}, by="warehouse"))
        for call_id, why in [(ctx.call_id, "already completed"), ("9-9-unknown", "no such call")]:
            with pytest.raises(DecisionRefused, match=why):
                await own.complete(call_id, error="Lost.")

    run = await launch(scripted(SCRIPT, Courier(call_back).tool))
    (made,) = (await run.result()).calls
    assert (made.result, verdicts[0].status) == ('{"state":"damaged"}', "counted")
    assert [e.verdict.status for e in await story(run) if e.kind == "completion"] == [
        "counted",
        "refused",
        "refused",
    ]
    with pytest.raises(DecisionRefused, match="Too late"):
        await run.complete(made.id, result="Again.")


@pytest.mark.slow
async def test_a_completion_is_kept_while_no_worker_runs(client, serve):
    agent = scripted(SCRIPT, (courier := Courier()).tool)
    async with serve_agents(client, [agent]):
        run = await client.start("agent", "Go.")
        wait = await wait_of(run)
    assert (await run.complete(wait.call_id, result="Received.")).status == "unconfirmed"
    await serve(agent)
    assert ((await run.result()).calls[0].result, len(courier.calls)) == ("Received.", 1)


async def test_a_completion_is_no_way_round_a_gate_or_a_payments_doubt(launch):
    courier, till = Courier(approval=True), Till(ConnectionResetError())
    run = await launch(
        scripted([[COLLECT, call("pay", order="A", cents=1)], "Done."], courier.tool, till.tool)
    )
    for request in (await request_of(run), await request_of(run, "in_doubt")):
        with pytest.raises(DecisionRefused, match="has not begun, or waits for no callback"):
            await run.complete(request.call_id, result="Done.")
    assert (len((await run.status()).requests), courier.calls) == (2, [])


@pytest.mark.history
async def test_an_error_says_that_nothing_happened_and_frees_the_key(launch):
    courier = Courier(key=by_order)
    run = await launch(scripted([COLLECT, COLLECT, COLLECT, "Done."], courier.tool))
    first = await wait_of(run)
    await run.complete(first.call_id, error="Nobody was home.")
    second = await next_event(run, "pending", lambda event: event.wait != first)
    await run.complete(second.call_id, result="Collected.")
    assert [made.outcome for made in (await run.result()).calls] == ["error", "ok", "ok"]
    assert len(courier.calls) == 2


async def test_its_result_is_guarded_and_then_cut(launch):
    guard = Guard(result=lambda text, ctx: text.replace("4111111111111111", "[card]"))
    run = await launch(scripted(SCRIPT, Courier(max_result_chars=30).tool, guard=guard))
    await run.complete(
        (await wait_of(run)).call_id, result="The parcel had card 4111111111111111 in it, sadly."
    )
    assert (await run.result()).calls[0].result.startswith("The parcel had card [card] in \n[cut")
    assert "41111111" not in "".join(
        event.model_dump_json(exclude={"at"}) for event in await story(run) if event.kind == "completion"
    )


@pytest.mark.slow
@pytest.mark.parametrize("how", ["timeout", "deadline", "cancel", "interrupt"])
@pytest.mark.parametrize("effect", ["read", "once"])
async def test_a_wait_that_is_cut_short_ends_a_read_and_puts_an_effect_in_doubt(client, serve, how, effect):
    courier = Courier(effect=effect, wait=timedelta(seconds=1 if how == "timeout" else 999))
    await serve(scripted(SCRIPT, courier.tool, deadline=timedelta(seconds=4) if how == "deadline" else None))
    chat = client.chat("agent")
    await chat.post("Go.")
    wait = await wait_of(chat)
    if how == "cancel":
        await chat.cancel()
    elif how == "interrupt":
        await chat.post("Stop.", interrupt=True)
    if effect == "once":
        doubt = await request_of(chat, "in_doubt")
        assert "its callback has not come" in doubt.doubt
        await chat.complete(wait.call_id, result="Received.")
    made = (await next_event(chat, "call")).call
    if effect == "once":
        assert (made.outcome, made.result, (await chat.status()).requests) == ("ok", "Received.", [])
    else:
        assert (made.is_error, made.result.startswith("The wait ended with no result")) == (True, True)


@pytest.mark.history
async def test_no_trace_does_not_rerun_a_call_that_began_and_a_late_callback_contradicts_a_person(
    client, serve
):
    options = {"reconcile": lambda args, ctx: NOT_HAPPENED, "settle": timedelta(0)}
    await serve(scripted(SCRIPT, (courier := Courier(**options)).tool))
    chat = client.chat("agent")
    await chat.post("Go.")
    wait, stop = await wait_of(chat), await chat.post("Stop.", interrupt=True)
    await chat.resolve((await request_of(chat, "in_doubt")).id, by="reviewer-1", happened=False)
    await stop.result()
    with pytest.raises(DecisionRefused):
        await chat.complete(wait.call_id, result="Received.")
    alarm = await next_event(chat, "finding", lambda event: event.finding.contradicts)
    assert ("reviewer-1" in alarm.finding.contradicts, len(courier.calls)) == (True, 1)


@pytest.mark.slow
@pytest.mark.hasty
async def test_the_wait_crosses_continue_as_new_and_keeps_its_key(client, launch):
    agent = scripted(SCRIPT, (courier := Courier(key=by_order, remember=timedelta(days=1))).tool)
    run = await launch(agent)
    wait = await wait_of(run)
    while len(await executions(run)) < 2:
        await asyncio.gather(run.complete("unknown", result="x"), return_exceptions=True)
    (other,) = (await (await client.start("agent", "Again.")).result()).calls
    assert ("still open" in other.result, (await run.status()).waits) == (True, [wait])
    await run.complete(wait.call_id, result="Received.")
    assert ((await run.result()).calls[0].result, len(courier.calls)) == ("Received.", 1)


async def test_a_malformed_completion_is_refused_by_the_client_and_by_the_run(launch):
    run = await launch(scripted(SCRIPT, Courier(effect="read").tool))
    wait = await wait_of(run)
    for fields in ({}, {"result": "a", "error": "b"}, {"result": "x" * 500_001}):
        with pytest.raises(ToolbridgeError, match="Not a completion"):
            await run.complete(wait.call_id, **fields)
    await run.handle.signal("complete", {"call_id": wait.call_id, "result": "a", "eror": "b"})
    assert "eror" in (await next_event(run, "notice")).text
    await run.cancel()
    with pytest.raises(RunFailed):
        await run.result()


@pytest.mark.slow
async def test_the_kit_completes_waits(env, marked_server):
    harness, agent = Harness(marked_server.address), scripted(SCRIPT, Courier().tool)
    for given, outcome in [("Received.", "ok"), (ToolError("Lost."), "error")]:
        assert (await harness.run(agent, "Go.", complete={"collect": given})).calls[0].outcome == outcome
    with pytest.raises(ToolbridgeError, match="collect waits for a callback"):
        await harness.run(agent, "Go.")
