"""Pairs of features that each keep "paid once, after approval" alone, and must keep it together."""

import asyncio
import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.workflowservice.v1 import PauseWorkflowExecutionRequest, UnpauseWorkflowExecutionRequest
from temporalio.client import WorkflowFailureError

from tests.audit.archived import archived
from tests.cli.invoking import cli
from tests.conftest import PLAIN
from tests.support.agents import Till, by_order, echo, scripted, unique
from tests.support.histories import executions
from tests.support.waiting import eventually, next_event, request_of, story
from toolbridge import (
    NOT_HAPPENED,
    Agent,
    Approval,
    DecisionRefused,
    Guard,
    Pending,
    RunFailed,
    ToolbridgeError,
    ToolContext,
    connect,
    tool,
)
from toolbridge.audit.verifying import verification_of
from toolbridge.records import names
from toolbridge.reviewers.reader import Reader
from toolbridge.temporal.devserver import DevServer
from toolbridge.testing import ScriptedModel, call
from toolbridge.worker import serve as serving

SECOND = timedelta(seconds=1)
PAY, ASK = call("pay", order="A", cents=500), call("refunds", task="Refund A.")


def pays_each_message(messages):
    """A message is the call's arguments, or anything else for the usual ones. It repeats the result."""
    last = messages[-1]
    if last.role == "tool":
        return last.text
    return call("pay", **json.loads(last.text)) if last.text.startswith("{") else PAY


def with_child(till, script=pays_each_message, **options):
    child = Agent("refunds", ScriptedModel(script), tools=[till.tool, echo])
    return scripted(lambda m: ASK if m[-1].text == "Go." else "Done.", child.as_tool(**options))


async def signal_approval(client, request, **fields):
    """It returns at once, where `approve` would first look for a worker."""
    decision = {"request_id": request.id, "action": "approve", "by": "reviewer-1", **fields}
    await client.run(request.workflow_id).handle.signal("decide", decision)


@pytest.mark.history
async def test_a_payment_that_ends_beside_a_cancellation_is_recorded(store, client, serve):
    release = asyncio.Event()
    till = Till(release.wait, key=by_order, queue="payments")
    agent, main = scripted([PAY, "Done."], till.tool), [client.settings.task_queue]
    await serve(agent, queues=[f"{client.settings.queue_prefix}payments"])
    async with serving(client, [agent], main):
        run = await client.start("agent", "Go.")
        await eventually(lambda: till.runs)
    await run.cancel()
    release.set()

    async def has_ended():
        return not (await run.handle.describe()).raw_description.pending_activities

    await eventually(has_ended)
    await serve(agent, queues=main)
    with pytest.raises(RunFailed) as failure:
        await run.result()
    assert [made.outcome for made in failure.value.record.calls] == ["ok"]
    records = await archived(client, 2)
    assert {(each.call.tool, each.call.outcome) for each in records} == {
        ("pay", "ok"),
        ("toolbridge.cancel", "ok"),
    }
    assert (await client.key("pay", "A")).state == "done"


@pytest.mark.slow
@pytest.mark.history
async def test_a_stale_failure_frees_nothing_under_a_second_transfer(client, launch):
    sent = []

    @tool(key=by_order)
    def transfer(order: str, ctx: ToolContext) -> Pending:
        """Transfer."""
        sent.append(ctx.attempt)
        return Pending("At the bank.", timeout=SECOND / 10 if ctx.attempt == 1 else timedelta(days=1))

    run = await launch(scripted([call("transfer", order="A"), "Done."], transfer))
    doubt = await request_of(run, "in_doubt")
    await run.resolve(doubt.id, by="reviewer-1", happened=False)
    await next_event(run, "pending", lambda event: event.wait.attempt == 2)
    with pytest.raises(DecisionRefused, match="earlier attempt"):
        await run.complete(doubt.call_id, error="Bounced.")
    await run.complete(doubt.call_id, error="Bounced.", attempt=1)
    assert [wait.attempt for wait in (await run.status()).waits] == [2]
    assert "still open" in (await (await client.start("agent", "Again.")).result()).calls[0].result
    await run.complete(doubt.call_id, result="Arrived.", attempt=2)
    assert ((await run.result()).calls[0].result, sent) == ("Arrived.", [1, 2])


@pytest.mark.slow
@pytest.mark.history
async def test_an_interrupt_reaches_a_child_before_the_approval_that_was_sent_after_it(client, serve):
    agent = with_child(till := Till(approval=True))
    chats = [client.chat("agent") for _ in range(4)]
    async with serving(client, [agent]):
        for chat in chats:
            await chat.post("Go.")
        requests = [await request_of(chat) for chat in chats]
    stops = [await chat.post("Stop.", interrupt=True) for chat in chats]
    for request in requests:
        await signal_approval(client, request)
    await serve(agent)
    for stop, request in zip(stops, requests, strict=True):
        await stop.result()
        told = await story(client.run(request.workflow_id))
        assert [e.verdict.message[:9] for e in told if e.kind == "decision"] == ["Too late."]
    assert till.runs == []


async def test_a_message_that_waits_in_a_chat_is_shown_with_its_childs_request(client, serve):
    await serve(with_child(Till(approval=True)))
    chat = client.chat("agent")
    await chat.post("Go.")
    request = await request_of(chat)
    await chat.post("Stop, wrong order.")
    await eventually(client.pending)
    reader = Reader(client)
    for status in (await client.run(request.workflow_id).status(), await reader.around(request)):
        assert [message.text for message in status.backlog.messages] == ["Stop, wrong order."]
    reader.close()
    assert "Stop, wrong order." in (await cli("approvals")).stdout


@pytest.mark.slow
async def test_a_key_holds_through_deploys_and_is_free_again_once_forgotten(client):
    chat, paid = client.chat("agent"), []
    helper = Agent("helper", ScriptedModel(["Done."])).as_tool()
    for others, options in (([], {}), ([helper], {}), ([], {"remember": timedelta(days=1)})):
        till = Till(key=by_order, **options)
        async with serving(client, [scripted(pays_each_message, till.tool, *others)]):
            assert (await chat.send("Refund it.")).text.endswith("paid 500")
            if options:
                assert paid == [("A", 500)]
                await client.forget("pay", "A", by="lead-1", reason="It bounced.")
                assert (await chat.send("Refund it.")).text == "paid 500"
        paid += till.paid
    assert paid == [("A", 500)] * 2


@pytest.mark.history
async def test_an_inherited_attempt_is_judged_by_the_values_that_it_ran_with(client, serve):
    def find(args, ctx):
        return "found 9000" if args.cents == 9000 else NOT_HAPPENED

    till = Till(asyncio.Event().wait, key=by_order, reconcile=find, settle=timedelta(0), timeout=2 * SECOND)
    await serve(scripted(pays_each_message, till.tool))
    first = await client.start("agent", json.dumps({"order": "A", "cents": 9000}))
    await eventually(lambda: till.runs)
    await first.handle.terminate()
    second = await client.start("agent", json.dumps({"order": "A", "cents": 5000}))
    assert "already done" in (await second.result()).text
    assert (till.paid, (await client.key("pay", "A")).state) == ([("A", 9000)], "done")


async def test_a_remembered_result_passes_the_guard_of_the_agent_that_reads_it(client, serve):
    till, guard = Till(key=by_order), Guard(result=lambda text, ctx: text.replace("500", "[card]"))
    guarded = Agent("guarded", ScriptedModel(pays_each_message), tools=[till.tool], guard=guard)
    await serve(scripted(pays_each_message, till.tool), guarded)
    assert (await (await client.start("agent", "Go.")).result()).text == "paid 500"
    assert (await (await client.start("guarded", "Go.")).result()).text.endswith("gave: paid [card]")


@pytest.mark.slow
async def test_a_childs_request_is_not_taken_for_another_approval_of_the_child_itself(launch):
    run = await launch(with_child(Till(approval=True), approval=True))
    first = await request_of(run)
    verdict = await run.approve(first.id, by="reviewer-1")
    await request_of(run, but=[first])
    assert (await run.follow_up(verdict.decision.id)).status == "under_way"


@pytest.mark.slow
async def test_an_escalation_counts_from_when_a_decision_was_sent(client, serve):
    till = Till(approval=Approval(groups=["finance"], escalate={2 * SECOND: ["leads"]}))
    agent = scripted([PAY, "Done."], till.tool)
    async with serving(client, [agent]):
        run = await client.start("agent", "Go.")
        request = await request_of(run)
    await signal_approval(client, request, groups=["leads"], sent_at=request.opened_at.isoformat())
    await eventually(lambda: datetime.now(UTC) > request.opened_at + 2 * SECOND)
    await serve(agent)
    assert ((await next_event(run, "decision")).verdict.status, till.runs) == ("refused", [])


async def test_a_message_to_a_chat_that_has_idled_out_is_an_error(client, serve):
    await serve(scripted(["Hello."]))
    chat = client.chat("agent", idle_timeout=SECOND / 10)
    await chat.send("Hello.")
    await chat.result()
    with pytest.raises(ToolbridgeError, match="is closed"):
        await chat.post("Are you there?")


async def test_a_vote_that_leaves_out_a_default_verifies_beside_an_edit(store, signing, client, launch):
    @tool(approval=Approval(quorum=2))
    def pay(cents: int, currency: str = "USD"):
        """Pay."""
        return "paid"

    run = await launch(scripted([call("pay", cents=5), "Done."], pay))
    first = await request_of(run)
    await run.approve(first.id, by="reviewer-1", args={"cents": 5})
    await run.approve(first.id, by="reviewer-2", args={"cents": 4})
    await run.approve((await request_of(run, but=[first])).id, by="reviewer-1")
    (record,) = await archived(client, 1)
    assert verification_of(record, client.settings.trusted_keys) == "verified"


@pytest.mark.hasty
@pytest.mark.slow
async def test_a_child_that_continues_as_new_after_a_denial_takes_its_request_back(client, launch):
    @tool(effect="read")
    def wait() -> Pending:
        """Wait."""
        return Pending("For ever.")

    child = Agent("refunds", ScriptedModel([PAY, call("wait")]), tools=[Till(approval=True).tool, wait])
    run = await launch(scripted([ASK, "Done."], child.as_tool()))
    request = await request_of(run)
    child = client.run(request.workflow_id)
    for _ in range(15):
        await child.handle.signal("noise")
    await run.deny(request.id, by="reviewer-1")
    await next_event(run, "pending")
    assert (len(await executions(child)) > 1, (await run.status()).requests) == (True, [])


@pytest.mark.parametrize("memo", [None, {names.ABOUT_MEMO: "A note."}])
async def test_a_run_with_no_readable_starter_cannot_exclude_them_and_so_is_refused(client, serve, memo):
    till = Till(approval=Approval(exclude_starter=True))
    await serve(scripted([PAY, "Done."], till.tool))
    handle = await client.temporal.start_workflow(
        names.WORKFLOW,
        {"agent": "agent", "prompt": "Go."},
        id=unique(),
        task_queue=client.settings.task_queue,
        memo=memo,
    )
    (made,) = (await client.run(handle.id).result()).calls
    assert (made.is_error, "`by=`" in made.result, made.requests, till.runs) == (True, True, [], [])


async def test_a_parents_deadline_with_no_time_zone_is_refused(client, serve):
    await serve(scripted(["Done."]))
    parent = {"workflow_id": "p", "call_id": "1-1", "deadline": "2030-01-01T00:00:00"}
    with pytest.raises(WorkflowFailureError) as failure:
        await client.temporal.execute_workflow(
            names.WORKFLOW,
            {"agent": "agent", "prompt": "Go.", "parent": parent},
            id=unique(),
            task_queue=client.settings.task_queue,
        )
    assert "parent.deadline" in failure.value.cause.message


@asynccontextmanager
async def paused(run):
    temporal = run._temporal
    about = {"namespace": temporal.namespace, "workflow_id": run.id, "identity": "test", "reason": "test"}
    await temporal.workflow_service.pause_workflow_execution(
        PauseWorkflowExecutionRequest(**about, request_id=unique())
    )
    yield
    await temporal.workflow_service.unpause_workflow_execution(
        UnpauseWorkflowExecutionRequest(**about, request_id=unique())
    )


@pytest.mark.slow
async def test_a_run_that_temporal_has_paused_is_open_and_gets_its_cancellation(env):
    with DevServer(config=PLAIN | {"frontend.WorkflowPauseEnabled": "true"}) as server:
        env.setenv("TEMPORAL_ADDRESS", server.address)
        client, till = await connect(), Till(approval=True)
        async with serving(client, [scripted([PAY, "Done."], till.tool)]):
            run = await client.start("agent", "Go.")
            request = await request_of(run)
            async with paused(run):
                await run.cancel()
                await signal_approval(client, request)
            with pytest.raises(RunFailed, match="cancelled"):
                await run.result()
    assert till.runs == []
