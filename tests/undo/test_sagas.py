"""Several effects happen whole, or are taken back."""

import asyncio
from datetime import timedelta

import pytest

from tests.audit.archived import archived
from tests.support.agents import Till, echo
from tests.support.resetting import reset_to
from tests.support.tickets import answer, clerk, ticket
from tests.support.waiting import eventually, request_of
from toolbridge import Approval, DecisionRefused, Guard, Limit, RunFailed, Saga, ToolError, tool

from .shop import Charge, Shop

NO_COURIER = {"ship": [ToolError("No courier.")]}
ROLLED_BACK = ["reserve", "charge", "refund", "release"]


async def exchange(client, order="A"):
    return await ticket(client, order, 5, tool="exchange")


@pytest.mark.slow
@pytest.mark.history
@pytest.mark.usefixtures("store", "signing")
async def test_a_failed_step_undoes_those_before_it_and_what_was_undone_can_be_done_again(client, serve):
    shop = Shop(NO_COURIER, charge={"limits": [Limit("day", count=1, window=timedelta(days=1))]})
    await serve(clerk(shop.saga, guard=Guard(result=lambda text, ctx: text.replace("VISA-ZED", "[card]"))))
    result = await (await exchange(client)).result()
    assert (shop.log, "These were taken back" in result.text) == (ROLLED_BACK, True)
    assert [(made.tool, made.outcome) for made in result.calls] == [
        ("exchange", "undone"),
        ("reserve", "undone"),
        ("charge", "undone"),
        ("ship", "error"),
        ("charge.undo", "ok"),
        ("reserve.undo", "ok"),
    ]
    args, whole, _ = shop.seen["refund"]
    assert (args.cents, whole, shop.seen["release"][1]) == (5, Charge(card="VISA-ZED", cents=5), "17")
    assert shop.seen["ship"][2].earlier == {"reserve": "17", "charge": whole}
    records = {record.call.tool: record for record in await archived(client, 6)}
    assert (sum(each.effects for each in records.values()), records["charge.undo"].undoes) == (
        0,
        records["charge"].id,
    )
    assert (
        "VISA-ZED"
        not in "".join(record.to_json().decode() for record in records.values()) + result.to_json().decode()
    )

    first_key = shop.seen["charge"][2].idempotency_key
    assert (await (await exchange(client)).result()).text.endswith("ship: shipped")
    assert (shop.log[4:], shop.seen["charge"][2].idempotency_key != first_key) == (
        ["reserve", "charge", "ship"],
        True,
    )


@pytest.mark.slow
@pytest.mark.history
@pytest.mark.parametrize("how", ["denied", "cancelled", "interrupted"])
async def test_a_saga_is_shown_whole_and_is_rolled_back_if_a_step_is_stopped(client, serve, how):
    shop = Shop(approval=True, ship={"approval": Approval(preview=lambda args, ctx: f"Ship {args.order}.")})
    await serve(clerk(shop.saga, echo, parallel_calls=False))
    chat = client.chat("agent")
    await chat.post('{"tool": "exchange", "order": "A", "cents": 5}')
    whole = await request_of(chat)
    assert whole.preview.splitlines()[1:] == [
        '1. reserve(order="A")',
        '2. charge(order="A", cents=5)',
        "3. Ship A.",
    ]
    await chat.approve(whole.id, by="reviewer-1")
    step = await request_of(chat, but=[whole])
    assert (step.tool, shop.log) == ("ship", ROLLED_BACK[:2])
    if how == "denied":
        with pytest.raises(DecisionRefused, match="Other steps of its saga have the same order"):
            await chat.approve(step.id, by="reviewer-1", args={"order": "B"})
        await chat.deny(step.id, by="reviewer-1")
    elif how == "cancelled":
        await chat.cancel()
    else:
        await chat.post('{"tool": "echo", "text": "Stop."}', interrupt=True)
    await eventually(lambda: shop.log == ROLLED_BACK)


@pytest.mark.slow
async def test_no_other_run_builds_on_a_step_that_may_yet_be_undone_nor_undoes_what_it_did_not_do(
    client, serve
):
    shop = Shop(NO_COURIER, ship={"approval": True})
    await serve(clerk(shop.saga, shop.charge))
    assert "VISA-ZED" in await answer(client, "B", 5, tool="charge")
    request = await request_of(run := await exchange(client, "B"))
    assert "still open" in (await (await exchange(client, "B")).result()).text
    await run.approve(request.id, by="reviewer-1")
    assert "charge had been done before" in (await run.result()).text
    assert shop.log == ["charge", "reserve", "release"]


@pytest.mark.slow
@pytest.mark.history
async def test_an_undo_that_fails_or_is_in_doubt_goes_to_a_person_and_nothing_is_said_that_is_not_so(
    client, serve
):
    shop = Shop(NO_COURIER | {"refund": [ToolError("The card is closed.")] * 2, "release": [OSError()]})
    await serve(clerk(shop.saga))
    first = await request_of(run := await exchange(client))
    await run.cancel()
    assert ("could not be undone" in first.preview, "The card is closed." in first.preview) == (True, True)
    with pytest.raises(DecisionRefused, match="cannot be edited"):
        await run.approve(first.id, by="reviewer-1", args={"order": "B", "cents": 1})
    await run.approve(first.id, by="reviewer-1")
    await run.deny((await request_of(run, but=[first])).id, by="reviewer-1")
    await run.resolve((await request_of(run, "in_doubt")).id, by="reviewer-1", happened=True)
    with pytest.raises(RunFailed) as failure:
        await run.result()
    saga = failure.value.record.calls[0]
    taken_back, standing = saga.result.split("These were taken back:")[1].split("These were NOT taken back")
    assert (saga.outcome, "reserve" in taken_back, "charge" in standing) == ("ok", True, True)
    assert [(await client.key(name, "A")).state for name in ("reserve", "charge")] == ["free", "done"]


async def test_a_step_in_doubt_is_settled_before_anything_is_undone(client, serve):
    await serve(clerk((shop := Shop({"charge": [OSError()]})).saga))
    doubt = await request_of(run := await exchange(client), "in_doubt")
    await run.cancel()
    assert shop.log == ["reserve"]
    await run.resolve(doubt.id, by="reviewer-1", happened=True, result={"card": "1", "cents": 5})
    await eventually(lambda: shop.log == ["reserve", "refund", "release"])
    assert shop.seen["refund"][1] == Charge(card="1", cents=5)


@pytest.mark.slow
async def test_a_reset_to_the_middle_ships_nothing_that_was_since_taken_back(client, serve):
    await serve(clerk((shop := Shop(NO_COURIER)).saga))
    await (run := await exchange(client)).result()
    await reset_to(run, "ship")

    async def answer_doubts():
        async for event in run.events():
            if event.kind == "request":
                await run.resolve(event.request.id, by="reviewer-1", happened=False)

    await asyncio.gather(answer_doubts(), run.result())
    assert ((await run.result()).calls[0].outcome, shop.log) == ("undone", ROLLED_BACK)


def test_a_mistake_is_found_where_it_is_declared():
    @tool(undo=lambda args, result, ctx: None)
    def other(order: int):
        """Its order is a number."""

    plain, charge = Till().tool, Shop().charge
    assert Saga("fine", [echo, charge, plain]).schema["required"] == ["text", "order", "cents"]
    with pytest.raises(ValueError, match="'pay' has no undo, so it must come last"):
        Saga("bad", [plain, charge])
    with pytest.raises(ValueError, match="declare the parameter 'order' differently"):
        Saga("bad", [other, charge])
    with pytest.raises(TypeError, match=r"takes \(args, result, ctx\)"):
        Till(undo=lambda args, ctx: None)
