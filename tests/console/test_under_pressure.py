"""Deciding while things change: scrolled, on a phone, with no mouse, and with a colleague at work."""

from datetime import timedelta

import pytest
from playwright.async_api import expect

from tests.console.browsing import PHONE, card_of, confirm, dialog_of, press
from tests.support.agents import Till, by_order, scripted
from tests.support.waiting import request_of
from toolbridge import Agent, Approval, ToolError, tool
from toolbridge.testing import ScriptedModel, call

pytestmark = pytest.mark.slow
TERMS = "\n".join(f"Clause {number} applies." for number in range(60))


def submit_of(page):
    return dialog_of(page).locator("[type=submit]")


async def test_what_changes_is_shown_in_the_open_dialog_and_stops_its_button(client, serve, visit, reviewers):
    approval = Approval(
        quorum=3,
        preview=lambda args, ctx: f"Pay {args.cents}.\n{TERMS}",
        groups=lambda args, ctx: ["finance"] if args.cents > 100 else [],
    )
    till = Till(approval=approval, key=by_order)
    payer = Agent("payer", ScriptedModel([call("pay", order="A", cents=90), "Paid."]), tools=[till.tool])
    await serve(
        scripted(lambda m: call("payer", task="Pay.") if m[-1].text == "pay" else "Stopped.", payer.as_tool())
    )
    chat = client.chat("agent", context={f"field_{n}": "x" * 60 for n in range(30)})
    await chat.post("pay")
    request = await request_of(chat)
    page = await visit("reviewer-1", viewport=PHONE)
    card, dialog, unread = card_of(page, chat), dialog_of(page), page.locator("dialog[open] .unread")
    assert (await card.locator("> header").bounding_box())["height"] < 200, "a long context is folded"
    assert (await page.get_by_role("search").bounding_box())["height"] < 100, "and so are the filters"

    await press(card, "Deny")
    await page.get_by_role("textbox", name="Reason").fill("Not yet")
    await press(dialog, "Back")
    await press(card, "Deny")
    await expect(page.get_by_role("textbox", name="Reason")).to_have_value("Not yet")
    await page.keyboard.press("Escape")

    await press(card, "Edit")
    await page.get_by_role("textbox", name="cents").fill("500")
    await confirm(page)
    await expect(page.get_by_role("alert")).to_contain_text("It takes someone in finance")
    await page.get_by_role("textbox", name="cents").fill("50")
    await confirm(page)
    await expect(dialog.locator(".previewed-only")).to_contain_text("Yours is approval 1 of 3")
    await chat.approve(request.id, by="lead-2")
    await expect(unread).to_contain_text("lead-2 has approved")
    await expect(dialog.get_by_text("The edit clears the approval of lead-2")).to_be_in_viewport()
    await expect(submit_of(page)).to_be_disabled()
    await page.keyboard.press("Escape")

    await press(card, "Approve")
    await submit_of(page).scroll_into_view_if_needed()
    await chat.post("Stop, wrong order")
    await expect(unread.get_by_text("Stop, wrong order")).to_be_in_viewport(ratio=1)
    await expect(submit_of(page)).to_be_disabled()
    await dialog.locator("h2").scroll_into_view_if_needed()
    await expect(unread.get_by_text("Stop, wrong order")).to_be_in_viewport(ratio=1)
    await press(dialog, "I have read this")
    await expect(submit_of(page)).to_be_enabled()

    # This one comes after the page's last refresh.
    await page.route(lambda url: url == page.url, lambda route: route.abort())
    await expect(page.locator("#offline")).to_contain_text("not up to date")
    await chat.post("I mean it")
    await confirm(page)
    await expect(dialog.get_by_role("alert")).to_contain_text("Nothing was sent")
    await page.unroute_all()
    await expect(unread).to_contain_text("I mean it")
    assert (await chat.status()).requests[0].votes == ["lead-2"]

    await chat.post("Never mind", interrupt=True)
    await expect(dialog.get_by_role("alert")).to_contain_text("Too late. It was withdrawn")
    await expect(dialog.get_by_role("alert")).to_be_in_viewport()
    await expect(submit_of(page)).to_be_disabled()
    assert (till.paid, await page.evaluate("document.documentElement.scrollWidth")) == ([], PHONE["width"])


async def test_outcomes_come_to_a_scrolled_reviewer_who_uses_only_keys(launch, visit):
    @tool(approval=Approval(preview=lambda args, ctx: f"Refund N{args.n}", timeout=timedelta(hours=1)))
    def refund(n: int) -> dict:
        """Refund."""
        if order[8] != f"Refund N{n}":
            raise ToolError("The card is closed.")
        return {"receipt_id": "R-8", "lines": [{"n": n}]}

    await launch(scripted([[call("refund", n=n) for n in range(14)], "Done."], refund))
    page = await visit("reviewer-1", viewport=PHONE)
    notices, headings = page.locator(".notice"), page.locator(".request > h2")
    await expect(headings).to_have_count(14)
    order = await headings.all_text_contents()
    await headings.nth(8).focus()

    async def approve_the_focused(n):
        await expect(page.get_by_role("heading", name=order[n], exact=True).first).to_be_focused()
        for wanted in ("[data-open=approve]:focus", "dialog[open] [type=submit]:focus"):
            for _ in range(8):
                await page.keyboard.press("Tab")
                if await page.locator(wanted).count():
                    break
            if "data-open" in wanted:
                box, strip = (
                    await page.locator(wanted).bounding_box(),
                    await page.locator("#notices").bounding_box(),
                )
                assert box["y"] + box["height"] <= strip["y"], "no notice covers the button"
            await page.keyboard.press("Enter")

    await approve_the_focused(8)
    await expect(notices).to_contain_text([f"{order[8]} It went through. receipt id: R-8 See the run"])
    await expect(notices).to_have_count(1)
    for n in (9, 10, 11):
        await approve_the_focused(n)
        failure = notices.filter(has_text=f"{order[n]} It did not go through. The card is closed.")
        await expect(failure).to_be_in_viewport(ratio=1)
    assert await page.evaluate("scrollY") > 1000
    await expect(notices).to_have_count(2)
    await expect(page.locator("#notices > button")).to_contain_text("of which 1 failed")
