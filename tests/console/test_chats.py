"""Chatting in a browser, and deciding a chat's requests."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.console.browsing import card_of, confirm, dialog_of, press
from tests.support.agents import Till, scripted, unique
from tests.support.waiting import request_of
from toolbridge.client.reading import events
from toolbridge.testing import call


def shop(messages):
    return (
        call("pay", order="A", cents=90) if messages[-1].text.endswith("yes please") else "Shall I refund it?"
    )


@pytest.mark.slow
async def test_keys_typed_during_a_send_are_kept_and_a_queued_message_shows_everywhere(client, serve, visit):
    await serve(scripted(shop, Till(approval=True).tool))
    chat = client.chat("agent")
    await chat.send("My kettle leaks")
    await chat.submit("Well, " * 400 + "yes please")
    await request_of(chat)
    page = await visit("reviewer-1", f"/runs/{chat.id}")
    let_through = asyncio.Event()

    async def slowly(route):
        await let_through.wait()
        await route.continue_()

    await page.route("**/api/messages", slowly)
    await page.get_by_role("textbox", name="Message").press_sequentially("wait\ndo not")
    let_through.set()
    queued = page.get_by_role("list", name="Queued messages")
    await expect(queued).to_contain_text("wait")
    await page.keyboard.type(" refund order yet\n")
    await expect(queued.locator(".bubble")).to_have_text(["wait", "do not refund order yet"])

    await page.goto("/")
    await expect(card_of(page, chat)).to_contain_text("do not refund order yet", use_inner_text=True)
    await press(card_of(page, chat), "Approve")
    for words in ("My kettle leaks", "Shall I refund it?", "yes please", "do not refund order yet"):
        await expect(dialog_of(page)).to_contain_text(words, use_inner_text=True)
    await dialog_of(page).get_by_role("link", name="The whole conversation").click()
    await page.wait_for_url("**/runs/*")

    await press(page.locator("#summary"), "End chat")
    await confirm(page)
    await expect(page.locator("#summary .state")).to_have_text("Ending")
    await expect(page.get_by_role("textbox", name="Message")).to_have_count(0)
    late = await page.request.post("/api/messages", data={"workflow_id": chat.id, "text": "One more"})
    assert (late.status, "is ending" in await late.text()) == (409, True)

    await press(page.locator("#summary"), "Cancel chat")
    await expect(dialog_of(page)).to_contain_text(chat.id)
    await confirm(page)
    await expect(page.locator("#timeline")).to_contain_text("Cancelled by reviewer-1")
    await expect(queued.locator("strong")).to_have_text(["Never answered"] * 2)


@pytest.mark.slow
async def test_a_form_that_is_sent_twice_starts_one_chat_and_mistakes_are_in_plain_words(serve, http):
    await serve(scripted(shop))
    form = {"agent": "agent", "prompt": "Hi" * 200, "context": "customer=c-1", "id": unique(), "chat": "true"}
    person = http("reviewer-1")
    assert [(await person.post("/start", data=form)).status_code for _ in range(2)] == [303, 303]
    for change, words in [
        ({"prompt": "Hi" * 201}, "A new chat needs a new ID"),
        ({"agent": "my agent"}, "letters, digits"),
        ({"context": "{customer"}, "customer=c-1"),
        ({"context": "c-1"}, "customer=c-1"),
    ]:
        fault = (await person.post("/start", data=form | change)).text.partition('role="alert">')[2]
        assert words in fault.partition("</p>")[0]
        assert "JSON" not in fault
    said = {"workflow_id": form["id"], "id": "m-1"}
    sent = [await person.post("/api/messages", json=said | {"text": text}) for text in ("A", "A", "A and B")]
    assert [answer.status_code for answer in sent] == [204, 204, 409]
    huge = await person.post("/api/decisions", content=b" " * 8_000_001)
    assert (huge.status_code, "the limit is 8 MB" in huge.json()["message"]) == (413, True)


@pytest.mark.slow
async def test_a_long_chat_opens_on_its_state_and_follows_its_end_from_there(client, serve, visit, env):
    env.setattr(events, "PAGE_EVENTS", 9)
    await serve(scripted(shop))
    chat = client.chat("agent")
    for number in range(4):
        await chat.send(f"Message {number}")
    page = await visit("viewer-3", f"/runs/{chat.id}", viewport={"width": 900, "height": 500})
    asked = page.locator("#timeline .asked")
    await expect(asked).to_have_text(["Message 1", "Message 2", "Message 3"])
    await expect(page.locator("#summary .state")).to_be_in_viewport()
    await page.get_by_role("link", name="Go to the latest").click()
    await chat.send("The last")
    await expect(page.locator(".answer-event")).to_have_count(4)
    await expect(page.locator(".answer-event").last).to_be_in_viewport()
    await page.get_by_role("link", name="Earlier").click()
    await expect(asked).to_have_text(["Message 0"])
