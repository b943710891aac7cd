"""A page is drawn before its scripts arrive. It must not offer what only they can do."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.console.browsing import dialog_of, press
from tests.support.agents import Till, scripted
from tests.support.waiting import request_of
from toolbridge.testing import call


@pytest.mark.parametrize("control", ["Approve", "Send"])
@pytest.mark.slow
async def test_a_button_is_offered_only_once_it_works(client, serve, visit, control):
    await serve(scripted([call("pay", order="A", cents=90), "Done."], Till(approval=True).tool))
    chat = client.chat("agent")
    await chat.submit("Refund it")
    await request_of(chat)
    page = await visit("reviewer-1")
    arrived = asyncio.Event()

    async def slowly(route):
        await arrived.wait()
        await route.continue_()

    await page.route("**/static/dialogs.js", slowly)
    await page.goto(f"/runs/{chat.id}", wait_until="commit")
    await expect(page.locator("#notices")).to_be_attached()  # the end of the page
    await expect(page.get_by_role("button", name=control, exact=True)).to_have_count(0)

    arrived.set()
    if control == "Send":
        await page.get_by_role("textbox", name="Message").fill("One more thing")
        await press(page, control)
        await expect(page.get_by_role("list", name="Queued messages")).to_contain_text("One more thing")
    else:
        await press(page, control)
        await expect(dialog_of(page)).to_contain_text("Approve this?")
