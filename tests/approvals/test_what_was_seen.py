"""What was seen is what runs."""

from itertools import count

import pytest

from tests.support.agents import Till, scripted
from tests.support.waiting import next_event, request_of
from toolbridge import Approval, tool
from toolbridge.testing import call
from toolbridge.worker import serve as serving

SCRIPT = [call("pay", order="A", cents=500), "Done."]


@pytest.mark.history
async def test_a_preview_that_has_changed_is_put_to_people_again(launch):
    total = {"A": 54}
    till = Till(approval=Approval(preview=lambda args, ctx: f"Refund {total[args.order]} USD."))
    run = await launch(scripted(SCRIPT, till.tool))
    first = await request_of(run)
    total["A"] = 5400
    await run.approve(first.id, by="reviewer-1")
    again = await request_of(run, but=[first])
    assert (again.superseded.preview, again.preview, again.votes) == (
        "Refund 54 USD.",
        "Refund 5400 USD.",
        [],
    )
    assert till.runs == []
    await run.approve(again.id, by="reviewer-2")
    assert ((await run.result()).calls[0].approved_by, len(till.runs)) == (["reviewer-2"], 1)


@pytest.mark.slow
async def test_a_preview_with_a_clock_in_it_ends_in_an_error(launch):
    ticks = count()
    run = await launch(
        scripted(SCRIPT, (till := Till(approval=Approval(preview=lambda a, c: f"At {next(ticks)}."))).tool)
    )
    async for event in run.events():
        if event.kind == "request":
            await run.approve(event.request.id, by="reviewer-1")
    (made,) = (await run.result()).calls
    assert (len(made.requests), "changes by itself" in made.result, till.runs) == (4, True, [])


async def test_a_deploy_that_adds_a_parameter_asks_again(client, serve):
    async with serving(client, [scripted(SCRIPT, Till(approval=True).tool)]):
        run = await client.start("agent", "Go.")
        first = await request_of(run)

    @tool(approval=True)
    def pay(order: str, cents: int, currency: str = "USD"):
        """Pay."""
        return f"paid {cents} {currency}"

    await serve(scripted(SCRIPT, pay))
    await run.approve(first.id, by="reviewer-1")
    again = await request_of(run, but=[first])
    await run.approve(again.id, by="reviewer-1")
    assert (again.args["currency"], (await run.result()).calls[0].result) == ("USD", "paid 500 USD")


@pytest.mark.slow
@pytest.mark.history
async def test_a_when_that_raises_at_the_second_check_holds_the_call(launch):
    database = {"up": True}
    till = Till(approval=Approval(when=lambda args, ctx: database["up"]))
    run = await launch(scripted(SCRIPT, till.tool))
    request = await request_of(run)
    del database["up"]
    await run.approve(request.id, by="reviewer-1")
    assert ("is held" in (await next_event(run, "notice")).text, till.runs) == (True, [])
    database["up"] = True
    (made,) = (await run.result()).calls
    assert (made.outcome, len(made.requests), len(till.runs)) == ("ok", 1, 1)
