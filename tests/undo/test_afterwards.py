"""A person undoes a call or a saga, even after its run has closed or has left Temporal."""

import asyncio

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

from tests.audit.archived import archived
from tests.cli.invoking import cli, cli_json
from tests.support.agents import scripted
from tests.support.tickets import answer, clerk, ticket
from tests.support.waiting import eventually, request_of
from toolbridge import Approval, DecisionRefused, NoSuchRun, ToolbridgeError, connect
from toolbridge.testing import call

from .shop import Charge, Shop

FINANCE = {"by": "finance-1", "groups": ["finance"], "reason": "A mistake."}


@pytest.mark.slow
@pytest.mark.history
@pytest.mark.usefixtures("store", "signing")
async def test_two_people_at_once_undo_it_once_and_the_open_chat_is_told(client, serve, env):
    shop, read = Shop(charge={"approval": Approval(groups=["finance"])}), []

    def script(messages):
        read[:] = messages
        return call("charge", order="A", cents=5) if len(messages) == 1 else "Done."

    await serve(scripted(script, shop.charge))
    posted = await (chat := client.chat("agent")).post("Charge me.")
    request = await request_of(chat)
    await chat.approve(request.id, by="finance-1", groups=["finance"], args={"order": "A", "cents": 4})
    await posted.result()
    with pytest.raises(DecisionRefused, match="someone in finance"):
        await chat.undo(request.call_id, by="support-2", reason="A mistake.")
    env.delenv("TOOLBRIDGE_SIGNING_KEY")
    with pytest.raises(DecisionRefused, match="not signed"):
        await (await connect()).run(chat.id).undo(request.call_id, **FINANCE)

    undoings = await asyncio.gather(*(chat.undo(request.call_id, **FINANCE) for _ in range(2)))
    assert {"These were taken back" in (await each.result()).text for each in undoings} == {True}
    assert (shop.log, shop.seen["refund"][0].cents) == (["charge", "refund"], 4)
    assert (await client.key("charge", "A")).state == "free"
    with pytest.raises(ToolbridgeError, match="undone already"):
        await chat.undo(request.call_id, **FINANCE)
    await chat.send("Was I charged?")
    assert "Staff have since undone" in read[-1].text

    async def is_undone():
        return [record.call.outcome async for record in client.audit(tool="charge")] == ["undone"]

    await eventually(is_undone)
    assert (await cli_json("audit", "--verify", "--tool", "toolbridge.undo"))[-1]["proof"] == "verified"


@pytest.mark.slow
async def test_a_call_that_is_only_in_the_archive_is_undone_from_the_command_line(store, client, serve):
    await serve(clerk((shop := Shop()).charge))
    (made,) = (
        await (run := await ticket(client, "A", 5, tool="charge", _token="t", who="c-1")).result()
    ).calls
    await archived(client, 1)
    gone = DeleteWorkflowExecutionRequest(
        namespace=client.temporal.namespace, workflow_execution=WorkflowExecution(workflow_id=run.id)
    )
    await client.temporal.workflow_service.delete_workflow_execution(gone)

    async def has_left():
        try:
            await run.status()
        except NoSuchRun:
            return True

    await eventually(has_left, 120)
    assert "taken back" in (await cli("undo", run.id, made.id, "--reason", "A mistake.", "--wait")).stdout
    _, whole, ctx = shop.seen["refund"]
    assert (whole, ctx.context) == (Charge(card="VISA-ZED", cents=5), {"who": "c-1"})


@pytest.mark.slow
@pytest.mark.history
async def test_a_saga_that_was_terminated_halfway_is_settled_and_then_undone(client, serve):
    await serve(clerk((shop := Shop({"charge": [asyncio.Event().wait]})).saga))
    run = await ticket(client, "A", 5, tool="exchange")
    await eventually(lambda: "charge" in shop.log)
    saga_id = shop.seen["charge"][2].call_id.partition(".")[0]
    with pytest.raises(ToolbridgeError, match="has not ended"):
        await run.undo(saga_id, **FINANCE)
    await run.handle.terminate()
    assert (await run.status()).half_done == [saga_id]
    undoing = await run.undo(saga_id, **FINANCE)
    await undoing.resolve((await request_of(undoing, "in_doubt")).id, by="reviewer-1", happened=True)
    assert ((await undoing.result()).calls[0].outcome, shop.log[2:]) == ("ok", ["refund", "release"])


async def test_a_saga_whose_last_step_has_no_undo_stands_whole(client, serve):
    await serve(clerk((shop := Shop()).saga))
    saga, step, *_ = (await (run := await ticket(client, "A", 5, tool="exchange")).result()).calls
    with pytest.raises(ToolbridgeError, match="ship has no undo"):
        await run.undo(saga.id, **FINANCE)
    with pytest.raises(ToolbridgeError, match="a saga is undone whole"):
        await run.undo(step.id, **FINANCE)
    assert ("repeats an earlier call" in await answer(client, "A", 5, tool="exchange"), len(shop.log)) == (
        True,
        3,
    )
