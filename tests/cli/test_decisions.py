"""`approvals`, `approve`, `deny` and `resolve`."""

import pytest

from tests.cli.invoking import cli, cli_json
from tests.support.agents import Till, scripted
from tests.support.waiting import eventually, request_of
from toolbridge import Approval, ToolError, connect
from toolbridge.testing import call
from toolbridge.worker import serve as serve_agents

PAY = call("pay", order="A-1", cents=500)


async def inbox_of(run, count):
    async def listed():
        mine = [request for request in await cli_json("approvals") if request["workflow_id"] == run.id]
        return mine if len(mine) == count else None

    return await eventually(listed)


async def test_requests_are_listed_and_then_edited_or_denied_by_id_alone(launch):
    till = Till(approval=True)
    run = await launch(scripted([[PAY, call("pay", order="A-2", cents=7)], "Done."], till.tool))
    first, second = sorted(await inbox_of(run, 2), key=lambda request: request["call_id"])
    listed = (await cli("approvals")).stdout
    assert f"{first['id']}  run {run.id}" in listed
    assert "Expires " in listed
    assert 'pay {"order":"A-2","cents":7}' in listed
    assert "raise --limit" in (await cli("approvals", "--limit", "1")).stderr

    refused = await cli_json("approve", first["id"], "--args", '{"order": "A-1"}', code=1)
    assert (refused["status"], "cents" in refused["message"]) == ("refused", True)
    edit = ("--args", '{"order": "A-1", "cents": 400}', "--by", "reviewer-1")
    assert (await cli_json("approve", first["id"], *edit))["status"] == "settled"
    await cli("deny", second["id"], "--by", "reviewer-2", "--reason", "Too old")

    result = await run.result()
    assert (till.paid, result.calls[0].approved_by) == ([("A-1", 400)], ["reviewer-1"])
    assert "Too old" in result.calls[1].result
    late = await cli("approve", second["id"], "--run", run.id, code=1)
    assert late.stderr == "Error: Too late. reviewer-2 denied it: Too old\n"


async def test_a_call_in_doubt_is_run_again_or_given_its_result(launch):
    till = Till(OSError("line down"), OSError("down again"))
    run = await launch(scripted([PAY, "Done."], till.tool))
    first = await request_of(run, "in_doubt")
    assert f"toolbridge resolve {first.id} --run {run.id} --happened" in (await cli("show", run.id)).stdout
    assert "resolve it" in (await cli("approve", first.id, "--run", run.id, code=1)).stderr
    await cli("resolve", first.id, "--run", run.id, code=2)  # it must be told which
    await cli("resolve", first.id, "--run", run.id, "--not-happened")

    second = await request_of(run, "in_doubt", but=[first])
    await cli("resolve", second.id, "--run", run.id, "--happened", "--result", "Receipt 7")
    assert ((await run.result()).calls[0].result, len(till.paid)) == ("Receipt 7", 2)


@pytest.mark.slow
async def test_with_no_worker_a_decision_is_kept_and_exits_as_unconfirmed(client, serve):
    till = Till(approval=True)
    agent = scripted([PAY, "Done."], till.tool)
    async with serve_agents(await connect(), [agent]):
        run = await client.start("agent", "Go")
        await request_of(run)
    [request] = await inbox_of(run, 1)
    assert "Recorded, not yet confirmed" in (await cli("approve", request["id"], code=5)).stdout
    assert "waits for a worker" in (await cli("approvals")).stdout
    await serve(agent)
    await run.result()
    assert till.paid == [("A-1", 500)]


@pytest.mark.slow
async def test_an_edit_is_approved_only_as_it_was_previewed_and_its_outcome_is_told(launch):
    rate = [2]
    approval = Approval(preview=lambda args, ctx: f"Pay {args.cents * rate[0]} cents.")
    till = Till(ToolError("The card is closed."), approval=approval)
    run = await launch(scripted([PAY, "Done."], till.tool))
    request = await request_of(run)
    edit = ("approve", request.id, "--run", run.id, "--args", '{"order": "A-1", "cents": 400}')
    stale = await cli_json(*edit, "--preview")
    assert (stale["text"], stale["quorum"], (await run.status()).requests) == ("Pay 800 cents.", 1, [request])
    rate[0] = 3
    await cli(*edit, "--seen", stale["seen"], code=1)
    assert "goes with" in (await cli(*edit[:4], "--seen", stale["seen"], code=1)).stderr
    assert till.paid == []

    fresh = await cli_json(*edit, "--preview")
    assert "The card is closed." in (await cli(*edit, "--seen", fresh["seen"], "--wait", code=1)).stdout
    assert "They saw the edit's preview first." in (await cli("show", run.id)).stdout


@pytest.mark.slow
async def test_a_story_says_who_cancelled_it_and_why_it_was_terminated(client, serve):
    await serve(scripted([PAY], Till(approval=True).tool))
    cancelled, terminated = [await client.start("agent", "Go") for _ in range(2)]
    await request_of(terminated)
    await cli("cancel", cancelled.id, "--by", "reviewer-1")
    await terminated.handle.terminate(reason="A bad deploy")
    await cli("show", cancelled.id, "--follow", code=1)
    assert "The run was cancelled. (By reviewer-1.)" in (await cli("show", cancelled.id)).stdout
    for more in ([], ["--follow"]):
        shown = await cli("show", terminated.id, *more, code=len(more))
        assert "The run was terminated: A bad deploy." in shown.output
