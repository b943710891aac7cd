"""What the model was given, and what a guard did, in the console."""

import html
import re
import threading

import pytest
from playwright.async_api import expect

from tests.support.agents import echo, scripted
from tests.support.vendor import Failure, Reply, Vendor, in_order
from tests.support.waiting import next_event
from toolbridge import Agent, Blocked, Guard, RunFailed


@pytest.mark.slow
async def test_a_step_links_to_its_instructions_which_know_who_is_signed_in(client, serve, http, visit):
    await serve(scripted(["Hello."], echo, instructions=lambda ctx: f"<b>Help</b> {ctx.started_by}."))
    bot = http("reviewer-1")
    id = (await bot.post("/api/runs", json={"agent": "agent", "prompt": "Hi."})).json()["id"]
    await client.run(id).result()
    assert (await bot.get(f"/api/steps/1/{id}")).json()["tools"][0]["name"] == "echo"
    assert (await bot.get(f"/api/steps/2/{id}")).status_code == 404

    page = await visit("viewer-3")
    await page.goto(f"/runs/{id}")
    await expect(page.locator(".facts")).to_contain_text("by reviewer-1")
    await page.get_by_role("link", name="What the model was given").click()
    await expect(page.locator("main")).to_contain_text("<b>Help</b> reviewer-1.")


async def test_a_blocked_message_shows_the_guards_words(launch, http):
    def block(text, ctx):
        raise Blocked("Not that, please.")

    run = await launch(scripted(["Hello."], guard=Guard(message=block)))
    await run.result()
    assert "Not that, please." in (await http("viewer-3").get(f"/runs/{run.id}")).text


@pytest.mark.slow
async def test_a_failed_request_shows_what_was_given_and_a_cancel_keeps_what_was_written(client, serve, http):
    cancelled = threading.Event()

    def writing():
        yield "Half of it"
        cancelled.wait(60)

    with Vendor(in_order(Failure(401), Reply(writing()))) as vendor:
        await serve(Agent("agent", vendor.model("chat:any"), instructions="Be kind."))
        chat = client.chat("agent")
        with pytest.raises(RunFailed):
            await chat.send("First")
        await chat.post("Second")
        await next_event(chat, "text")
        cancellation = {"workflow_id": chat.id, "reason": "Spam"}
        assert (await http("lead-2").post("/api/cancellations", json=cancellation)).status_code == 204
        await next_event(chat, "ended")
        cancelled.set()

    page = html.unescape((await http("viewer-3").get(f"/runs/{chat.id}")).text)
    assert (page.count("A request to the model failed"), "Half of it" in page) == (1, True)
    given = (await http("viewer-3").get(re.search(r'href="(/steps/[^"]*event=\d+)"', page)[1])).text
    assert [words in given for words in ("Be kind.", "First", "Second")] == [True, True, False]
