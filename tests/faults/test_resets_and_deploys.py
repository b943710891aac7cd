import uuid

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from tests.support.agents import Till, by_order, echo, scripted
from tests.support.histories import executions
from tests.support.vendor import Call, Reply, Vendor
from tests.support.waiting import next_event, request_of
from toolbridge import NOT_HAPPENED, Agent, tool
from toolbridge.testing import call
from toolbridge.worker import serve as serving

PAY = call("pay", order="A", cents=500)
READS = [call("echo", text="x")] * 6


def scheduled(history, name):
    """The workflow task that scheduled the first activity of this name."""
    for event in history.events:
        if (attributes := event.activity_task_scheduled_event_attributes).activity_type.name == name:
            return attributes.workflow_task_completed_event_id
    return None


async def reset(run, event_id, run_id=""):
    request = ResetWorkflowExecutionRequest(
        namespace=run._temporal.namespace,
        workflow_execution=WorkflowExecution(workflow_id=run.id, run_id=run_id),
        workflow_task_finish_event_id=event_id,
        reason="test",
        request_id=str(uuid.uuid4()),
    )
    await run._temporal.workflow_service.reset_workflow_execution(request)


async def paid_and_reset(launch, till):
    """Reset to just after the approval, which Temporal therefore replays."""
    run = await launch(scripted([PAY, "Done."], till.tool))
    await run.approve((await request_of(run)).id, by="reviewer-1")
    await run.result()
    await reset(run, scheduled((await executions(run))[0], "pay"))
    return run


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


async def test_after_a_reset_a_keyed_idempotent_tool_runs_with_its_key(launch):
    till = Till(approval=True, effect="idempotent", key=by_order)
    await (await paid_and_reset(launch, till)).result()
    assert till.keys == [till.keys[0]] * 2


async def test_a_second_reset_does_not_replay_the_word_that_cleared_the_first(launch):
    till = Till(approval=True)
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
