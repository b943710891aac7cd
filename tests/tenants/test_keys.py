"""Keys are a tenant's own, and can be carried over from where they were held before."""

import asyncio
from datetime import timedelta

import pytest

from tests.support.agents import Till, by_order
from tests.support.tickets import answer, clerk, ticket
from tests.support.waiting import eventually, request_of
from toolbridge import NOT_HAPPENED, OldKey, ToolbridgeError
from toolbridge.worker import serve as serving


async def test_two_shops_with_the_same_order_and_ticket_share_nothing(client, serve):
    await serve(clerk((till := Till(key=by_order)).tool))
    north, south, id = client.tenant("north"), client.tenant("south"), client.settings.task_queue
    assert [await answer(each, id=id) for each in (client, north, south)] == ["paid 1"] * 3
    assert ([ctx.tenant for *_, ctx in till.runs], len(set(till.keys))) == ([None, "north", "south"], 3)
    await north.forget("pay", "A", by="lead-1", reason="It bounced.")
    assert [(await each.key("pay", "A")).state for each in (client, north, south)] == ["done", "free", "done"]


@pytest.mark.parametrize("name", ["", "a:b", "../x", "a b", "it's", "é", "x" * 65, "-x", None, 7])
async def test_a_name_that_could_escape_is_refused(client, name):
    with pytest.raises(ToolbridgeError, match="cannot be a tenant's name"):
        client.tenant(name)


@pytest.mark.slow
@pytest.mark.usefixtures("signing")
async def test_a_tool_that_is_renamed_rekeyed_and_moved_under_a_tenant_pays_no_old_order_again(client, serve):
    def in_shop(args, ctx):
        return ctx.tenant or ctx.context["shop"], args.order

    old = Till(None, asyncio.Event().wait, name="refund", key=in_shop, timeout=timedelta(seconds=2))
    async with serving(client, [clerk(old.tool)]):
        await answer(client, "done", tool="refund", shop="north")
        lost = await ticket(client, "lost", tool="refund", shop="north")
        await eventually(lambda: len(old.runs) == 2)
        await lost.handle.terminate()

    def find(args, ctx):
        return "found" if ctx.idempotency_key in old.keys else NOT_HAPPENED

    new = Till(
        key=by_order, old_key=OldKey(tool="refund", key=in_shop, tenant=False), reconcile=find, approval=True
    )
    await serve(clerk(new.tool))
    north = client.tenant("north")
    for order in ("done", "lost"):
        assert "already done" in await answer(north, order)
    run = await ticket(client.tenant("south"), "done")
    await run.approve((await request_of(run)).id, by="reviewer-1")
    assert ((await run.result()).text, new.paid) == ("paid 1", [("done", 1)])
