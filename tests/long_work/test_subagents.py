"""An agent hands a task to another."""

import asyncio
from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel
from temporalio.client import WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from tests.cli.invoking import cli, cli_json
from tests.support.agents import Till, by_order, echo, scripted
from tests.support.histories import executions
from tests.support.pictures import PDF
from tests.support.resetting import reset, reset_to
from tests.support.vendor import Call, Reply, Vendor
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import Agent, DecisionRefused, Guard, RunFailed, Spend, tool
from toolbridge.records import names
from toolbridge.records.usage import Usage
from toolbridge.testing import Harness, ScriptedModel, call
from toolbridge.worker import serve as serve_agents
from toolbridge.workflows.run.workflow import AgentRun

PAY, ASK = call("pay", order="A", cents=1), call("refunds", task="Refund A.")


def specialist(till, script=None, **options):
    pays = lambda messages: PAY if len(messages) == 1 else messages[-1].text  # noqa: E731
    return Agent("refunds", ScriptedModel(script or pays), tools=[till.tool, echo], **options)


def triage(child, script=(ASK, "Done."), **options):
    return scripted(list(script), child.as_tool(), **options)


async def child_of(client, run):
    return client.run((await next_event(run, "child")).child)


@pytest.mark.slow
@pytest.mark.history
async def test_a_child_inherits_the_context_and_its_request_is_the_parents_too(store, client, launch):
    till = Till(approval=True)
    run = await launch(triage(specialist(till)), context={"customer": "c-1"}, by="web", files=[PDF])
    request, child = await request_of(run), await child_of(client, run)
    assert (request.workflow_id, request.parent, request.agent) == (child.id, run.id, "refunds")
    assert request.files[0].name == "invoice.pdf"
    assert (await eventually(client.pending), (await run.status()).requests) == ([request], [request])
    found = await eventually(lambda: client.runs(search="c-1", agent="refunds", state="waiting"))
    assert [(listed.id, listed.parent) for listed in found] == [(child.id, run.id)]

    await run.handle.signal("decide", {"request_id": request.id, "action": "approve", "by": "reviewer-1"})
    assert child.id in (await next_event(run, "decision")).verdict.message
    verdict = await run.approve(request.id, by="reviewer-1")
    (made,) = (await run.result()).calls
    assert (made.result, made.child, (await run.follow_up(verdict.decision.id)).status) == (
        "paid 1",
        child.id,
        "done",
    )
    ((_, _, ctx),) = till.runs
    assert (ctx.context, ctx.started_by, ctx.prompt) == ({"customer": "c-1"}, "web", "Refund A.")
    assert [e.text for e in await story(run) if e.kind == "settled"] == ["reviewer-1 approved it."]
    assert (await child.handle.describe()).parent_id == run.id
    assert "|        ok  pay: paid 1" in (await cli("show", run.id)).stdout
    assert list((await cli_json("show", run.id))["children"]) == [child.id]


async def test_a_typed_answer_is_the_result_and_passes_the_parents_guard_and_gate(launch):
    class Verdict(BaseModel):
        word: str

    child = Agent("refunds", ScriptedModel(['```json\n{"word": "secret"}\n```']), output=Verdict)
    guard = Guard(result=lambda text, ctx: text.replace("secret", "hidden"))
    run = await launch(scripted([ASK, "Done."], child.as_tool(approval=True), guard=guard))
    request = await request_of(run)
    assert (request.tool, [e for e in await story(run) if e.child]) == ("refunds", [])
    await run.approve(request.id, by="reviewer-1")
    assert (await run.result()).calls[0].result == '{"word":"hidden"}'


@pytest.mark.slow
@pytest.mark.history
@pytest.mark.parametrize("how", ["cancel", "interrupt", "terminate", "deadline"])
async def test_stopping_the_parent_withdraws_the_childs_request(client, serve, how):
    till = Till(approval=True)
    await serve(triage(specialist(till), deadline=timedelta(seconds=5) if how == "deadline" else None))
    chat = client.chat("agent")
    await chat.post("Go.")
    request, child = await request_of(chat), await child_of(client, chat)
    stops = {
        "cancel": chat.cancel,
        "terminate": chat.handle.terminate,
        "interrupt": lambda: chat.send("Stop.", interrupt=True),
    }
    if how in stops:
        await stops[how]()
    assert (await next_event(child, "call")).call.outcome == "stopped"
    with pytest.raises(DecisionRefused, match="Too late"):
        await child.approve(request.id, by="reviewer-1")
    if how != "terminate":
        made = (await next_event(chat, "call")).call
        assert (made.outcome, made.result.endswith("It had no effect.")) == ("error", True)
    assert till.runs == []


async def test_a_cancellation_with_no_worker_reaches_the_child_before_a_later_approval(client, serve):
    agent = triage(specialist(till := Till(approval=True)))
    async with serve_agents(client, [agent]):
        run = await client.start("agent", "Go.")
        request = await request_of(run)
    await run.cancel()
    decision = {"request_id": request.id, "action": "approve", "by": "reviewer-1"}
    await client.run(request.workflow_id).handle.signal("decide", decision)
    await serve(agent)
    with pytest.raises(RunFailed):
        await run.result()
    assert till.runs == []


async def test_an_effect_in_flight_ends_and_the_cancelled_parent_records_it(client, launch):
    release = asyncio.Event()
    till = Till(release.wait)
    run = await launch(triage(specialist(till, [PAY, PAY, "Done."])))
    await eventually(lambda: till.runs)
    await run.cancel()
    release.set()
    with pytest.raises(RunFailed) as failure:
        await run.result()
    (made,) = failure.value.record.calls
    assert (made.outcome, len(till.runs)) == ("ok", 1)
    assert made.result.endswith('do not repeat them:\n- pay(order="A", cents=1) gave: paid 1')


@pytest.mark.history
@pytest.mark.parametrize(("steps", "why"), [(1, "it stopped as max_steps"), (9, "No model answered")])
async def test_a_grandchild_that_stops_or_fails_tells_which_effects_happened(launch, steps, why):
    inner = specialist(Till(), [PAY], max_steps=steps)
    middle = Agent("middle", ScriptedModel([ASK]), tools=[inner.as_tool()], max_steps=steps)
    (made,) = (await (await launch(triage(middle, [call("middle", task="Go."), "Done."]))).result()).calls
    assert (made.outcome, why in made.result, made.result.count("gave: paid 1")) == ("ok", True, 1)


async def test_a_child_that_is_terminated_before_it_acts_is_an_error(client, launch):
    run = await launch(triage(specialist(Till(approval=True))))
    await client.run((await request_of(run)).workflow_id).handle.terminate()
    (made,) = (await run.result()).calls
    assert (made.outcome, made.result) == (
        "error",
        "The agent did not finish: it was terminated. It had no effect.",
    )
    assert [event.kind for event in await story(run) if event.request] == ["request", "settled"]


@pytest.mark.slow
@pytest.mark.history
@pytest.mark.parametrize("happened", [True, False])
async def test_a_child_that_is_terminated_in_an_effect_is_in_doubt_and_never_started_again(
    client, launch, happened
):
    release = asyncio.Event()
    run = await launch(triage(specialist(till := Till(release.wait, timeout=timedelta(seconds=3)))))
    await eventually(lambda: till.runs)
    await (await child_of(client, run)).handle.terminate()
    doubt = await request_of(run, "in_doubt")
    release.set()
    assert ('pay(order="A", cents=1)' in doubt.doubt, doubt.reruns) == (True, False)
    await run.resolve(doubt.id, by="reviewer-1", happened=happened)
    assert ((await run.result()).calls[0].is_error, len(till.runs)) == (not happened, 1)


@pytest.mark.slow
@pytest.mark.history
async def test_a_key_holds_across_the_tree_and_beyond_it(client, launch):
    till = Till(key=by_order)
    agent = scripted([[ASK, ASK], ASK, PAY, "Done."], specialist(till).as_tool(), till.tool)
    calls = (await (await launch(agent)).result()).calls
    assert (len({made.child for made in calls}), len(till.runs)) == (4, 1)
    assert all("This repeats an earlier call" in made.result for made in calls[2:])
    await (await client.start("agent", "Another ticket.")).result()
    assert len(till.runs) == 1


@pytest.mark.slow
@pytest.mark.own_server
async def test_costs_are_counted_once_and_max_cost_bounds_parallel_children(client, serve):
    def respond(request):
        calls = (
            [Call("refunds", {"task": "Go."})] * 3
            if "refunds" in request.tools
            else [Call("echo", {"text": "a"})]
        )
        return Reply(calls=calls, usage=Usage(input_tokens=1000))

    with Vendor(respond) as vendor:
        model = vendor.model("openai")
        child = Agent("refunds", model, tools=[echo], max_steps=99)
        agent = Agent("agent", model, tools=[child.as_tool()], max_steps=1)
        await serve(agent, Agent("probe", model, tools=[echo], max_steps=1))
        turn = (await (await client.start("probe", "Go.")).result()).cost
        result = await (await client.start("agent", "Go.", max_cost=turn * 7)).result()
    assert (result.spend.turns, result.cost, len(vendor.requests)) == (7, turn * 7, 8)

    async def totals():
        rows = await client.costs()
        return not rows.partial_runs and {row.agent: row.spend.cost / turn for row in rows}

    assert await eventually(totals) == {"probe": 1, "agent": 1, "refunds": Decimal(6)}
    tree = [run for run in await client.runs() if run.agent != "probe"]
    assert (len(tree), sum((run.own_spend for run in tree), Spend())) == (4, result.spend)
    assert (await client.run(tree[0].id).status()).own_spend == tree[0].own_spend


@pytest.mark.hasty
@pytest.mark.slow
async def test_parent_and_child_continue_as_new_and_the_child_is_started_once(client, launch):
    till, looks = Till(approval=True), [call("echo", text="a")] * 12
    agent = scripted(
        [*looks[:3], ASK, *looks, "Done."], specialist(till, [*looks, PAY, "Paid."]).as_tool(), echo
    )
    run = await launch(agent)
    request, child = await request_of(run), await child_of(client, run)
    for _ in range(30):
        await run.handle.signal("noise")
    await run.approve(request.id, by="reviewer-1")
    assert ((await run.result()).calls[3].result, len(till.runs)) == ("Paid.", 1)
    assert min(len(await executions(run)), len(await executions(child))) > 1


@pytest.mark.parametrize("child_is", ["open", "done"])
@pytest.mark.slow
async def test_a_reset_to_before_the_child_does_not_start_it_again(client, launch, child_is):
    run = await launch(triage(specialist(till := Till(approval=True))))
    request = await request_of(run)
    if child_is == "done":
        await run.approve(request.id, by="reviewer-1")
        await run.result()
    await reset_to(run, names.MODEL, replay_signals=False)
    await run.resolve((await request_of(run, "in_doubt")).id, by="reviewer-1", happened=False)
    (made,) = (await run.result()).calls
    assert (made.child, made.is_error, len(till.runs)) == (
        request.workflow_id,
        child_is == "open",
        child_is == "done",
    )
    assert (await client.run(made.child).status()).closed_at


@pytest.mark.slow
async def test_a_parent_that_is_reset_while_its_child_waits_still_gets_its_answer(launch):
    run = await launch(triage(specialist(till := Till(approval=True))))
    request = await request_of(run)
    events = (await run.handle.fetch_history()).events
    await reset(
        run, [e.event_id for e in events if e.HasField("workflow_task_completed_event_attributes")][-1]
    )
    await run.approve(request.id, by="reviewer-1")
    assert ((await run.result()).calls[0].result, len(till.runs)) == ("paid 1", 1)


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["terminate", "cancel"])
async def test_a_child_that_is_reset_and_then_stopped_is_not_said_to_have_had_no_effect(client, launch, stop):
    till, looks = Till(), []

    @tool(effect="read")
    async def look() -> str:
        """Look."""
        looks.append(None)
        await asyncio.Future()
        return ""

    model = ScriptedModel(lambda messages: call("look") if till.runs else PAY)
    run = await launch(triage(Agent("refunds", model, tools=[till.tool, look])))
    child = await child_of(client, run)
    await eventually(lambda: looks)
    await reset_to(child, names.MODEL)
    await eventually(lambda: len(looks) > 1)
    await getattr(child.handle, stop)()
    doubt = await request_of(run, "in_doubt")
    assert "before it was reset" in doubt.doubt
    await run.resolve(doubt.id, by="reviewer-1", happened=True)
    assert ((await run.result()).calls[0].is_error, len(till.runs)) == (False, 1)


async def test_depth_and_the_number_of_children_are_limited(launch):
    agent = leaf = Agent("refunds", ScriptedModel(["Done."]))
    for level in range(3):
        agent = Agent(f"level-{level}", "openai", tools=[agent.as_tool()])
    with pytest.raises(ValueError, match="3 levels deep"):
        agent.as_tool()
    run = await launch(triage(leaf, [[ASK] * 11, call("refunds", task=" "), "Done."]))
    assert [made.result for made in (await run.result()).calls] == ["Not run: the task is empty."]
    assert "the limit is 10" in (await next_event(run, "notice")).text


@pytest.mark.slow
async def test_the_kit_scripts_each_agent_and_replays_an_exported_tree(client, launch, marked_server):
    till, harness = Till(approval=True), Harness(marked_server.address)
    real = Agent("agent", "openai", tools=[Agent("refunds", "openai", tools=[till.tool]).as_tool()])
    scripts = {"agent": [ASK, "Done."], "refunds": [PAY, "Paid."]}
    assert (await harness.run(real, "Go.", model=scripts)).calls[0].result == "Paid."

    answers = iter([PAY, "First.", "Second."])
    run = await launch(triage(specialist(Till(), lambda _: next(answers)), [ASK, ASK, "Done."]))
    await run.result()
    await cli("export", run.id, "-o", "tree.json")
    (replayed,) = await harness.replay(real, "tree.json", decide="approve")
    assert ([made.result for made in replayed.calls], len(till.runs)) == (["First.", "Second."], 1)


@pytest.mark.slow
@pytest.mark.history
async def test_a_childs_payment_waits_for_a_parent_that_is_slow_to_answer(client, launch, monkeypatch):
    till, answers, query = Till(attempts=1), asyncio.Event(), WorkflowHandle.query

    async def behind_a_backlog(handle, asked, *args, **options):
        if asked is AgentRun.halt and not answers.is_set():
            assert options["rpc_timeout"] < timedelta(seconds=10)  # the tool keeps most of its 30
            raise RPCError("Timeout expired", RPCStatusCode.CANCELLED, b"")
        return await query(handle, asked, *args, **options)

    monkeypatch.setattr(WorkflowHandle, "query", behind_a_backlog)
    run = await launch(triage(specialist(till)))
    child = await child_of(client, run)
    await next_event(child, "notice", lambda event: "pay has not started" in event.text)
    assert till.runs == []
    answers.set()
    (paid,) = (await child.result()).calls
    assert (paid.outcome, len(paid.attempts), len(till.runs)) == ("ok", 1, 1)
    await run.result()
