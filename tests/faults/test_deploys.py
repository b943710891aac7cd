"""The application changes under runs that are open."""

from datetime import timedelta

import pytest

from tests.support.agents import Till, by_order, echo, scripted
from tests.support.vendor import Call, Reply, Vendor
from tests.support.waiting import eventually, next_event, request_of
from toolbridge import Agent, Approval, ToolError, tool
from toolbridge.testing import ScriptedModel, call
from toolbridge.worker import serve as serving

PAY = call("pay", order="A", cents=500)


@tool(effect="read")
def added() -> str:
    """New in this deploy."""
    return "new"


@pytest.mark.parametrize("vendor_name", ["openai", "anthropic", "google", "deepseek"])
async def test_a_waiting_run_finishes_after_a_deploy_that_changes_prompt_and_tools(client, vendor_name):
    turns = [Call("echo", {"text": "x"}), Call("pay", {"order": "A", "cents": 5}), Call("added")]

    def respond(request):
        return Reply(calls=[turns[request.turns]]) if request.turns < 3 else Reply(request.instructions)

    till = Till(approval=True)
    with Vendor(respond) as vendor:
        async with serving(client, [Agent("agent", vendor.model(vendor_name), "Old.", [echo, till.tool])]):
            run = await client.start("agent", "Pay.")
            request = await request_of(run)
        async with serving(client, [Agent("agent", vendor.model(vendor_name), "New.", [till.tool, added])]):
            await run.approve(request.id, by="reviewer-1")
            result = await run.result()
    assert (result.text, [c.result for c in result.calls], vendor.rejections) == (
        "New.",
        ["x", "paid 5", "new"],
        [],
    )


@pytest.mark.parametrize(
    ("deployed", "told"), [([], "no longer available"), ([{"effect": "once"}], "declaration has changed")]
)
async def test_a_call_whose_tool_a_deploy_removed_or_changed_does_not_run(client, deployed, told):
    async with serving(client, [scripted([PAY], Till(approval=True, effect="idempotent", attempts=2).tool)]):
        run = await client.start("agent", "Pay.")
        request = await request_of(run)
    tills = [Till(approval=True, **options) for options in deployed]
    async with serving(client, [scripted([PAY, "Sorry."], *(till.tool for till in tills))]):
        await run.approve(request.id, by="reviewer-1")
        made = (await next_event(run, "call")).call
    assert (made.outcome, told in made.result, [till.runs for till in tills if till.runs]) == (
        "error",
        True,
        [],
    )


async def opened_before_a_deploy(client, **options):
    async with serving(client, [scripted([PAY], Till(**{"approval": True} | options).tool)]):
        run = await client.start("agent", "Pay.")
        return run, await request_of(run)


@pytest.mark.history
async def test_a_deploy_that_raises_the_quorum_asks_again_and_keeps_the_votes(client, serve):
    run, request = await opened_before_a_deploy(client)
    till = Till(approval=Approval(quorum=2))
    await serve(scripted([PAY, "Done."], till.tool))
    await run.approve(request.id, by="reviewer-1")
    again = await request_of(run, but=[request])
    assert (again.quorum, again.votes, till.runs) == (2, ["reviewer-1"], [])
    await run.approve(again.id, by="reviewer-2")
    (made,) = (await run.result()).calls
    assert (made.approved_by, len(made.attempts), len(till.runs)) == (["reviewer-1", "reviewer-2"], 1, 1)


def frozen(args, ctx):
    raise ToolError("Refunds are frozen.")


@pytest.mark.parametrize("hook", ["when", "preview", "quorum"])
async def test_a_gate_that_now_refuses_the_call_is_obeyed(client, serve, hook):
    run, request = await opened_before_a_deploy(client)
    till = Till(approval=Approval(**{hook: frozen}))
    await serve(scripted([PAY, "Done."], till.tool))
    await run.approve(request.id, by="reviewer-1")
    (made,) = (await run.result()).calls
    assert (made.outcome, made.result, till.runs) == ("error", "Refunds are frozen.", [])


async def test_a_tools_worker_that_cannot_run_the_hooks_leaves_the_gate_to_the_main_queue(client, serve):
    main, payments = (
        Till(approval=True, queue="payments"),
        Till(approval=Approval(quorum=lambda *_: 1 / 0), queue="payments"),
    )
    await serve(scripted([PAY, "Done."], main.tool), queues=[client.settings.task_queue])
    await serve(scripted([], payments.tool), queues=[f"{client.settings.queue_prefix}payments"])
    run = await client.start("agent", "Pay.")
    await run.approve((await request_of(run)).id, by="reviewer-1")
    (made,) = (await run.result()).calls
    assert (made.outcome, len(made.requests), len(payments.runs)) == ("ok", 1, 1)


async def test_a_call_that_was_planned_before_its_tool_had_remember_is_remembered(client, serve):
    run, request = await opened_before_a_deploy(client, key=by_order)
    till = Till(approval=True, key=by_order, remember=timedelta(days=1))
    await serve(scripted([PAY, "Done."], till.tool))
    await run.approve(request.id, by="reviewer-1")
    await run.result()
    second = await (await client.start("agent", "Pay again.")).result()
    assert (second.calls[0].outcome, len(till.runs)) == ("ok", 1)


@pytest.mark.slow
@pytest.mark.history
async def test_a_run_of_a_new_agent_waits_for_a_worker_that_has_it(client, serve):
    await serve(scripted([]))
    run = await client.start("newcomer", "Hello.")

    async def looking():
        return (await run.handle.describe()).raw_description.pending_activities

    await eventually(looking)
    await serve(scripted([]), Agent("newcomer", ScriptedModel(["Here."])))
    assert (await run.result()).text == "Here."
