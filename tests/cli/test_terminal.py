"""Deciding in place, leaving, and live text, on a real terminal."""

import threading

import pytest

from tests.support.agents import Till, scripted, unique
from tests.support.vendor import Reply, Vendor, in_order
from tests.support.waiting import request_of
from toolbridge import Agent, Approval
from toolbridge.testing import call


def pay(order):
    return call("pay", order=order, cents=500)


@pytest.mark.slow
async def test_run_offers_each_request_and_gives_way_when_someone_else_decides(client, serve, terminal):
    till = Till(None, OSError("line down"), approval=True)
    await serve(scripted([pay("A-1"), pay("A-2"), pay("A-3"), pay("A-4"), "Done."], till.tool))
    run = client.run(unique())
    screen = terminal("run", "agent", "Go", "--id", run.id, "--by", "reviewer-1")
    screen.type("y\n")  # before any request is shown, so it approves none
    await screen.shows(r"Approve\?")
    screen.type("maybe\n")
    await screen.shows(r"Approve\?")
    screen.type("n\n")
    await screen.shows("Why")
    screen.type("Too old\n")

    await screen.shows(r"(?s)approve\?.*A-2.*Approve\?")
    screen.type("y")  # with no Enter, so it must not carry over to the next question
    [second] = (await run.status()).requests
    await run.approve(second.id, by="reviewer-2")
    await screen.shows("decided  reviewer-2 approved it")

    await screen.shows(r"Approve\?")
    screen.type("\n")
    third = (await screen.shows(r"toolbridge approve (\w+) --run"))[1]
    await run.deny(third, by="reviewer-2")

    await screen.shows(r"Approve\?")
    screen.type("yes\n")
    await screen.shows(r"(?s)line down.*Did it happen\?")
    screen.type("y\n")
    assert await screen.exit_code() == 0
    calls = (await run.result()).calls
    assert [made.outcome for made in calls] == ["denied", "ok", "denied", "ok"]
    assert ("Too old" in calls[0].result, calls[3].approved_by) == (True, ["reviewer-1"])
    assert till.paid == [("A-2", 500), ("A-4", 500)]


@pytest.mark.slow
async def test_a_vote_that_comes_while_the_question_waits_is_shown_before_anything_is_sent(
    serve, client, terminal
):
    till = Till(approval=Approval(quorum=2))
    await serve(scripted([pay("A-1"), "Done."], till.tool))
    run = client.run(unique())
    screen = terminal("run", "agent", "Go", "--id", run.id, "--by", "reviewer-1")
    await screen.shows(r"(?s)approval 1 of 2.*Approve\?")
    await run.approve((await request_of(run)).id, by="lead-2")
    screen.type("y\n")
    await screen.shows(r"(?s)not sent.*lead-2 has approved.*it runs at once.*Approve\?")
    assert till.paid == []
    screen.type("y\n")
    assert (await screen.exit_code(), till.paid) == (0, [("A-1", 500)])


async def test_a_paused_call_is_not_promised_to_run_at_once(serve, client, terminal):
    await serve(scripted([pay("A-1"), "Done."], Till(approval=True).tool))
    await client.pause(tool="pay", by="lead-1", reason="The bank is down.")
    run = client.run(unique())
    screen = terminal("run", "agent", "Go", "--id", run.id, "--by", "reviewer-1")
    await screen.shows(r"(?s)It is paused.*Approve\?")
    edit = {"order": "A-1", "cents": 1}
    request = await request_of(run)
    assert (await run.preview(request.id, args=edit)).paused
    await client.resume(tool="pay", by="lead-1")
    assert not (await run.preview(request.id, args=edit)).paused


async def test_leaving_does_not_stop_the_run(client, serve, terminal):
    till = Till(approval=True)
    await serve(scripted([pay("A-1"), "Done."], till.tool))
    run = client.run(unique())
    screen = terminal("run", "agent", "Go", "--id", run.id)
    await screen.shows(r"Approve\?")
    screen.interrupt()
    assert await screen.exit_code() == 130
    assert f"The run goes on: toolbridge show --follow {run.id}" in screen.text
    await run.approve((await request_of(run)).id, by="reviewer-1")
    assert ((await run.result()).text, till.paid) == ("Done.", [("A-1", 500)])


@pytest.mark.slow
async def test_a_tool_queue_with_no_worker_is_named_while_the_run_waits(client, serve, terminal):
    agent = scripted([pay("A-1"), "Done."], Till(queue="payments").tool)
    await serve(agent, queues=[client.settings.task_queue])
    screen = terminal("run", "agent", "Go")
    queue = (await screen.shows(r"No worker is taking work from the queue '(.*-payments)'"))[1]
    await serve(agent, queues=[queue])
    assert await screen.exit_code() == 0


@pytest.mark.slow
async def test_chat_shows_text_as_it_is_written_and_a_retry_replaces_it(client, serve, terminal):
    seen = threading.Semaphore(0)

    def writing(start):
        yield start
        seen.acquire(timeout=60)
        yield " and the rest."

    replies = [Reply(writing("A false \x1b]0;start"), fault="reset"), Reply(writing("Hello"))]
    with Vendor(in_order(*replies)) as vendor:
        await serve(Agent("agent", vendor.model("chat")))
        screen = terminal("chat", "agent", "--id", id := unique())
        await screen.shows("you  ")
        screen.type("Hi\n")
        for so_far in (r"agent  A false <U\+001B>\]0;start", "agent  Hello"):
            await screen.shows(so_far)
            seen.release()
        await screen.shows(r"agent  Hello and the rest\.\n +you  ")
    assert "\x1b[2K" in screen.raw.partition("A false")[2].partition("Hello")[0]  # the line was erased
    assert "user  Hi" not in screen.text
    screen.type("\x04")
    assert await screen.exit_code() == 0
    assert (await client.run(id).status()).closed_at is None


@pytest.mark.slow
async def test_an_edit_shows_its_preview_before_it_asks_again(client, serve, terminal):
    till = Till(approval=Approval(preview=lambda args, ctx: f"Pay {args.cents} cents."))
    await serve(scripted([pay("A-1"), "Done."], till.tool))
    screen = terminal("run", "agent", "Go")
    for cents, then in ("20.00", "must be a whole number"), ("2000", "Pay 2000 cents"):
        for question, typed in (r"\[e\]dit", "e"), (r"order \[A-1\]", ""), (r"cents \[500\]", cents):
            await screen.shows(question)
            screen.type(f"{typed}\n")
        await screen.shows(then)
    await screen.shows(r"(?s)it runs at once.*Approve this edit\?")
    assert till.paid == []
    screen.type("y\n")
    assert (await screen.exit_code(), till.paid) == (0, [("A-1", 2000)])
