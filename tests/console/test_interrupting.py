"""The chat box can stop the agent."""

import pytest
from playwright.async_api import expect

from tests.support.agents import Till, scripted
from tests.support.waiting import request_of
from toolbridge.testing import call


@pytest.mark.slow
async def test_interrupt_withdraws_the_request_of_a_chat_that_began_with_a_thread(client, serve, visit):
    till = Till(approval=True)
    await serve(
        scripted(lambda m: call("pay", order="A", cents=1) if m[-1].text == "pay" else "Stopped.", till.tool)
    )
    chat = client.chat("agent", history=[{"role": "user", "content": "<i>It broke.</i>"}])
    await chat.post("pay")
    await request_of(chat)
    page = await visit("reviewer-1")
    await page.goto(f"/runs/{chat.id}")
    await page.get_by_role("textbox", name="Message").fill("Wrong order.")
    await page.get_by_role("button", name="Interrupt").click()
    for words in ("<i>It broke.</i>", "Interrupted by a newer message", "Stopped."):
        await expect(page.locator("#timeline")).to_contain_text(words)
    assert ((await chat.status()).requests, till.runs) == ([], [])
