"""`Limit`: so many calls, or so much, across runs."""

import asyncio
from datetime import timedelta
from decimal import Decimal

import pytest
from temporalio.testing import ActivityEnvironment

from tests.cli.invoking import cli
from tests.support.agents import Till, by_order
from tests.support.tickets import answer, clerk, ticket
from tests.support.waiting import eventually, request_of
from toolbridge import Approval, DecisionRefused, Limit, ToolbridgeError, ToolError
from toolbridge.activities.runtime.quotas import change_quota, lock_id
from toolbridge.presentation.requests import details
from toolbridge.records.quotas import Caps, Hold, Quota, QuotaChange
from toolbridge.worker import serve as serving

DAY = timedelta(days=1)


def cents(args, ctx):
    return args.cents


def calls(count, **options):
    return Limit("day", count=count, window=DAY, **options)


def total(most, **options):
    return Limit("sum", total=most, amount=cents, window=DAY, **options)


@pytest.mark.slow
async def test_runs_at_once_get_exactly_the_cap_for_each_customer_and_tenant(client, serve):
    till = Till(limits=[calls(2, per=lambda args, ctx: ctx.context["customer"]), total(5, shared=True)])
    await serve(clerk(till.tool))
    north = client.tenant("north")
    askers = [(client, "c-1")] * 4 + [(north, "c-1")] * 4
    told = await asyncio.gather(*(answer(asker, customer=customer) for asker, customer in askers))
    assert sorted(ctx.tenant or "" for *_, ctx in till.runs) == ["", "", "north", "north"]
    assert sum("'day' is reached. There will be room at" in text for text in told) == 4
    assert [await answer(north, customer=customer) == "paid 1" for customer in ("c-2", "c-3")] == [
        True,
        False,
    ]

    async def listed():
        found = [(use.name, use.per, use.used.count, use.reserved.count) for use in await north.limits()]
        return found == [("day", "c-1", 2, 0), ("day", "c-2", 1, 0)]

    await eventually(listed)
    assert "5 of 5 in 1 day" in (await cli("limits")).stdout


@pytest.mark.slow
@pytest.mark.history
async def test_room_is_held_while_people_are_asked_and_in_doubt_and_comes_back_otherwise(client, serve):
    till = Till(ToolError("Declined."), OSError(), approval=True, limits=[calls(1)])
    await serve(clerk(till.tool))

    async def asked():
        run = await ticket(client)
        request = await request_of(run)
        assert "is reached" in await answer(client)
        return run, request

    run, request = await asked()
    await run.deny(request.id, by="reviewer-1")
    await run.result()
    run, request = await asked()
    await run.approve(request.id, by="reviewer-1")
    assert (await run.result()).text == "Declined."
    run, request = await asked()
    await run.approve(request.id, by="reviewer-1")
    doubt = await request_of(run, "in_doubt")
    assert "is reached" in await answer(client)
    await run.resolve(doubt.id, by="reviewer-1", happened=True)
    await run.result()
    assert "is reached" in await answer(client)


async def test_a_terminated_run_leaks_no_room_and_keeps_what_it_may_have_used(client, serve):
    gate = Approval(when=lambda args, ctx: args.order == "asked")
    till = Till(asyncio.Event().wait, approval=gate, limits=[calls(1)], timeout=timedelta(seconds=3))
    await serve(clerk(till.tool))
    await request_of(waiting := await ticket(client, "asked"))
    await waiting.handle.terminate()
    paying = await ticket(client)
    await eventually(lambda: till.runs)
    await paying.handle.terminate()
    assert "is reached" in await answer(client)


@pytest.mark.slow
async def test_a_repeat_counts_once_and_an_edit_counts_at_its_new_values(client, serve):
    await serve(clerk((till := Till(approval=True, key=by_order, limits=[total(10)])).tool))
    for order, edited, told in (("A", 8, "paid 8"), ("B", 3, "is reached"), ("B", 2, "paid 2")):
        run = await ticket(client, order, 1)
        await run.approve((await request_of(run)).id, by="reviewer-1", args={"order": order, "cents": edited})
        assert told in (await run.result()).text
    assert (await answer(client, "A", 8)).endswith("That call gave: paid 8")
    assert "alone is more than" in await answer(client, "C", 11)
    assert "must be a number from 0" in await answer(client, "C", -1)
    assert till.paid == [("A", 8), ("B", 2)]


@pytest.mark.history
@pytest.mark.usefixtures("signing")
@pytest.mark.parametrize("own_groups", [None, [], ["finance"]])
async def test_past_the_limit_its_own_people_are_asked_and_the_tools_gate_still_holds(
    client, serve, own_groups
):
    gate = None if own_groups is None else Approval(groups=own_groups)
    await serve(
        clerk((till := Till(approval=gate, limits=[total(10, over=Approval(groups=["leads"]))])).tool)
    )
    run = await ticket(client, cents=12)
    over = await request_of(run)
    assert "it would make 12, which is 2 more than 10" in details(over)[0].text
    with pytest.raises(DecisionRefused, match="someone in leads"):
        await run.approve(over.id, by="finance-1", groups=["finance"])
    await run.approve(over.id, by="lead-2", groups=["leads"])
    if own_groups:
        own = await request_of(run, but=[over])
        assert (own.over, till.runs) == (None, [])
        await run.approve(own.id, by="finance-1", groups=["finance"])
    assert (await run.result()).text == "paid 12"


@pytest.mark.slow
async def test_a_deploy_keeps_what_was_used_and_holds_a_waiting_call_to_a_new_limit(client, serve):
    async with serving(client, [clerk(Till(approval=True).tool, Till(name="other", limits=[calls(3)]).tool)]):
        request = await request_of(run := await ticket(client))
        assert await answer(client, tool="other") == "paid 1"
        lock = lock_id(client.settings, Quota(kind="limit", name="day"))
        await client.temporal.get_workflow_handle(lock).terminate()  # its successor must know as much
    await serve(clerk((till := Till(approval=True, limits=[calls(1)])).tool))
    await run.approve(request.id, by="reviewer-1")
    assert ("is reached" in (await run.result()).text, till.runs) == (True, [])


async def test_the_window_slides(client, serve):
    await serve(clerk(Till(limits=[Limit("second", count=1, window=timedelta(seconds=1))]).tool))
    await answer(client)
    await client.temporal.get_workflow_handle(
        lock_id(client.settings, Quota(kind="limit", name="second"))
    ).result()
    assert await answer(client) == "paid 1"


async def test_two_limits_of_one_name_must_be_alike(serve):
    with pytest.raises(ToolbridgeError, match="Two Limits are named 'day'"):
        await serve(clerk(Till(limits=[calls(1)]).tool, Till(name="other", limits=[calls(2)]).tool))


@pytest.mark.history
async def test_a_busy_locks_history_stays_short_and_it_loses_no_count(client, serve):
    await serve(clerk())
    quota, caps, sizes = Quota(kind="limit", name="hot"), Caps(window=DAY, count=60), []
    lock = client.temporal.get_workflow_handle(lock_id(client.settings, quota))

    async def reserve(number):
        hold = Hold(quota=quota, caps=caps, id=str(number), amount=Decimal(1))
        answer = await change_quota(client.settings, QuotaChange(action="reserve", hold=hold))
        await change_quota(client.settings, QuotaChange(action="commit", hold=hold))
        sizes.append((await lock.describe()).history_length)
        return answer.status

    answers = [await ActivityEnvironment(client.temporal).run(reserve, number) for number in range(61)]
    assert answers == ["granted"] * 60 + ["refused"]
    assert max(sizes) < 220
