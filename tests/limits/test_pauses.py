"""The stop switch."""

import pytest

from tests.audit.archived import archived
from tests.cli.invoking import cli
from tests.support.agents import Till, by_order
from tests.support.tickets import answer, clerk, ticket
from tests.support.waiting import eventually, next_event, request_of
from toolbridge import Approval, RunFailed, ToolbridgeError
from toolbridge.worker import serve as serving


async def held(run):
    return await next_event(run, "notice", lambda event: "paused it" in event.text)


@pytest.mark.slow
@pytest.mark.history
async def test_an_approved_call_waits_through_a_restart_and_is_checked_again_before_it_runs(
    store, client, serve
):
    total = {"A": 5}
    till = Till(key=by_order, approval=Approval(preview=lambda args, ctx: f"Pay {total[args.order]}."))
    agent = clerk(till.tool, Till(name="look", effect="read").tool)
    async with serving(client, [agent]):
        request = await request_of(run := await ticket(client))
    await cli("pause", "--reason", "The bank is down.", "--by", "lead-1")  # with no worker up
    await serve(agent)
    await run.approve(request.id, by="reviewer-2")
    await held(run)
    assert await answer(client, tool="look") == "paid 1"
    (listed,) = await eventually(lambda: client.runs(state="waiting", search=run.id))
    assert (listed.waits[0].paused, (await client.key("pay", "A")).state, till.runs) == (True, "claimed", [])
    assert "lead-1 paused every effect" in (await cli("limits")).stdout

    total["A"] = 6
    await client.resume(by="lead-3")
    await run.approve((await request_of(run, but=[request])).id, by="reviewer-2")
    assert (len((await run.result()).calls[0].attempts), len(till.runs), await client.pauses()) == (1, 1, [])
    acts = [(r.call.tool, r.people, r.call.result) for r in await archived(client, 3) if r.is_act]
    assert acts == [
        ("toolbridge.pause", ["lead-1"], "The bank is down."),
        ("toolbridge.resume", ["lead-3"], ""),
    ]


async def test_a_pause_holds_only_what_it_names(client, serve):
    look, north, south = Till(name="look", effect="read"), client.tenant("north"), client.tenant("south")
    await serve(clerk(Till().tool, look.tool))
    await north.pause(tool="look", by="lead-1", reason="It is slow.")
    await held(stopped := await ticket(north, tool="look"))
    assert [await answer(north), await answer(south, tool="look"), await south.pauses()] == [
        "paid 1",
        "paid 1",
        [],
    ]
    for other in (client, south):
        with pytest.raises(ToolbridgeError, match="no pause of the tool look"):
            await other.resume(tool="look", by="lead-1")
    with pytest.raises(ToolbridgeError, match="No worker has a tool named 'lok'"):
        await north.pause(tool="lok", by="lead-1", reason="Misspelt.")
    await stopped.cancel()
    with pytest.raises(RunFailed) as failure:
        await stopped.result()
    assert (failure.value.record.calls[0].outcome, len(look.runs)) == ("stopped", 1)
