"""Whatever a run is sent at once, it lives, and each sender hears the truth."""

import asyncio

import pytest

from tests.audit.archived import archived
from tests.support.agents import Till, scripted
from tests.support.waiting import eventually
from toolbridge import Agent, Approval, Pending, ToolbridgeError, tool
from toolbridge.records import limits
from toolbridge.testing import ScriptedModel, call

pytestmark = pytest.mark.slow
LARGE = "x" * 499_000
PAYMENTS = [call("pay", order=str(number), cents=1) for number in range(limits.CALLS_PER_TURN)]


async def all_open(run, kind):
    async def whole():
        found = getattr(await run.status(), kind)
        return found if len(found) == limits.CALLS_PER_TURN else None

    return await eventually(whole, 120)


@pytest.mark.parametrize("while_", ["its payment is in flight", "no worker is up"])
async def test_a_flood_of_messages_is_refused_and_the_chat_lives(store, client, serve, while_):
    release = asyncio.Event()
    till, chat = Till(release.wait), client.chat("agent")
    agent = scripted(lambda m: PAYMENTS[0] if m[-1].text == "Pay." else "Done.", till.tool)
    first = await chat.post("Pay.")
    if while_ != "no worker is up":
        await serve(agent)
        await eventually(lambda: till.runs)
    sent = await asyncio.gather(*(chat.post(f"{n}{LARGE}") for n in range(110)), return_exceptions=True)
    refused = [str(each) for each in sent if isinstance(each, ToolbridgeError)]
    assert (len(refused), "1,000,000 bytes" in refused[0]) == (108, True)
    assert (await chat.handle.describe()).raw_info.history_size_bytes < 2_000_000
    release.set()
    if while_ == "no worker is up":
        await serve(agent)
    for posted in (first, *(each for each in sent if not isinstance(each, Exception))):
        assert (await posted.result()).text == "Done."
    assert (await archived(client, 1))[0].call.outcome == "ok"


async def test_the_largest_completions_of_the_most_calls_all_arrive(launch):
    @tool(effect="read")
    def pay(order: str, cents: int) -> Pending:
        """Wait."""
        return Pending("Waiting.")

    run = await launch(scripted([PAYMENTS, "Done."], pay))
    waits = await all_open(run, "waits")
    verdicts = await asyncio.gather(*(run.complete(wait.call_id, result=LARGE) for wait in waits))
    assert {verdict.status for verdict in verdicts} == {"settled"}
    assert [made.outcome for made in (await run.result()).calls] == ["ok"] * limits.CALLS_PER_TURN


async def test_every_approver_of_a_full_turn_hears_that_it_was_approved(client, serve):
    till, chat = Till(approval=True), client.chat("agent")
    await serve(scripted([PAYMENTS, "Done."], till.tool))
    posted = await chat.post("Go.")
    requests = await all_open(chat, "requests")
    verdicts = await asyncio.gather(*(chat.approve(request.id, by="reviewer-1") for request in requests))
    assert {verdict.status for verdict in verdicts} == {"settled"}
    assert ((await posted.result()).errors, len(till.runs)) == (0, limits.CALLS_PER_TURN)


async def test_a_parent_shows_all_of_its_childs_large_requests(launch):
    till = Till(approval=Approval(preview=lambda args, ctx: "p" * 2_000))
    large = [call("pay", order=f"{number}{'o' * 5_000}", cents=1) for number in range(limits.CALLS_PER_TURN)]
    child = Agent("refunds", ScriptedModel([large]), tools=[till.tool])
    run = await launch(scripted([call("refunds", task="Go.")], child.as_tool()))
    assert len({request.id for request in await all_open(run, "requests")}) == limits.CALLS_PER_TURN
