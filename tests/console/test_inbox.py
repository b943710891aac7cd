"""Deciding in a browser."""

from datetime import timedelta

import pytest
from playwright.async_api import expect

from tests.console.browsing import card_of, confirm, confirm_edit, press
from tests.support.waiting import eventually, request_of
from toolbridge import Agent, Approval, connect, tool
from toolbridge.console.routes.lists import REQUESTS_PER_PAGE
from toolbridge.desk import payments, support_agent
from toolbridge.providers.scripted import ScriptedModel, call
from toolbridge.worker import serve as serve_agents


def paid():
    return [(receipt.order_id, str(receipt.amount_usd)) for receipt in payments.receipts()]


@pytest.mark.slow
async def test_requests_arrive_by_themselves_and_are_denied_or_approved(desk, visit):
    page = await visit("reviewer-1")
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    unwanted = await desk("Refund B-3001", "c-2")
    await press(card_of(page, unwanted), "Deny")
    await page.keyboard.press("Tab")
    await page.keyboard.type("Outside the")

    wanted = await desk("Refund A-2088, it arrived damaged")
    card = card_of(page, wanted)
    for words in (
        "Refund 54.00 USD",
        "A-2088",
        "it arrived damaged",
        "Needs one approval",
        "23 h 59 min left",
    ):
        await expect(card).to_contain_text(words, use_inner_text=True)
    await page.keyboard.type(
        " 30 days"
    )  # the list has changed under the dialog, and the caret is where it was
    await confirm(page)
    await expect(page.get_by_role("status")).to_contain_text("reviewer-1 denied it: Outside the 30 days")
    assert "Outside the 30 days" in (await unwanted.result()).text

    await card.get_by_role("button", name="Approve").focus()
    for key in ("Enter", "Enter"):  # the second does nothing: a dialog does not open on its button
        await page.keyboard.press(key)
    await expect(page.locator("dialog[open] h2")).to_be_focused()
    for key in ("Tab", "Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    assert (await wanted.result()).calls[2].approved_by == ["reviewer-1"]
    assert paid() == [("A-2088", "54.00")]
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()


@pytest.mark.slow
async def test_an_edit_starts_the_quorum_of_two_again(desk, visit):
    run = await desk("Refund B-3001, it arrived damaged", "c-2")
    await request_of(run)
    page = await visit("reviewer-1", viewport={"width": 360, "height": 740})
    await press(card_of(page, run), "Approve")
    await confirm(page)
    await expect(card_of(page, run)).to_have_count(0)
    await page.get_by_role("link", name="Show all, and why").click()
    await expect(card_of(page, run)).to_contain_text("1 of 2 approvals: reviewer-1")
    await expect(page.get_by_role("button", name="You approved")).to_be_disabled()
    assert await page.evaluate("document.documentElement.scrollWidth") == 360

    lead = await visit("lead-2")
    await press(card_of(lead, run), "Edit")
    await lead.get_by_label("order_id").fill("A-2088")
    await confirm(lead)
    await expect(lead.get_by_role("alert")).to_contain_text("This customer has no order A-2088")
    await lead.get_by_label("order_id").fill("B-3001")
    await lead.get_by_role("combobox", name="reason").select_option(label="wrong_item")
    await confirm_edit(lead)

    edited = card_of(page, run).filter(has_text="(wrong item)")
    await expect(edited).to_contain_text("1 of 2 approvals: lead-2")
    assert paid() == []
    await press(edited, "Approve")
    await confirm(page)
    refund = (await run.result()).calls[2]
    assert (refund.arguments["reason"], refund.approved_by) == ("wrong_item", ["lead-2", "reviewer-1"])
    assert paid() == [("B-3001", "310.50")]


@pytest.mark.slow
async def test_the_loser_of_a_race_keeps_their_words_and_is_told_who_won(desk, visit):
    run = await desk("Refund A-2088")
    request = await request_of(run)
    page = await visit("lead-2")
    await press(card_of(page, run), "Deny")
    await page.get_by_role("textbox", name="Reason").fill("Not eligible")
    await run.approve(request.id, by="reviewer-1")
    await expect(page.get_by_role("alert")).to_have_text("Too late. reviewer-1 approved it.")
    await expect(page.get_by_role("textbox", name="Reason")).to_have_value("Not eligible")
    await expect(page.locator("dialog[open] [type=submit]")).to_be_disabled()
    await run.result()
    assert paid() == [("A-2088", "54.00")]


@pytest.mark.slow
async def test_a_call_in_doubt_is_explained_and_resolved_either_way(client, serve, visit):
    attempts = []

    @tool
    def ship(order_id: str) -> str:
        """Ship a replacement."""
        attempts.append(order_id)
        raise ConnectionError("the line dropped")

    await serve(
        Agent("warehouse", model=ScriptedModel([call("ship", order_id="A-1"), "Sent."]), tools=[ship])
    )
    run = await client.start("warehouse", "Send another")
    first = await request_of(run, "in_doubt")
    page = await visit("reviewer-1", f"/runs/{run.id}")
    await expect(card_of(page, run)).to_contain_text("This may or may not have happened")
    await expect(card_of(page, run)).to_contain_text("the line dropped")
    await press(card_of(page, run), "It did not happen")
    await confirm(page)

    second = await request_of(run, "in_doubt", but=[first])
    await press(page.locator(f"[data-key='{second.id}']"), "It happened")
    await page.get_by_role("textbox", name="What you found").fill("Parcel P-7")
    await confirm(page)
    assert (await run.result()).calls[0].result == "Parcel P-7"
    assert len(attempts) == 2
    await expect(page.locator("#timeline")).to_contain_text("reviewer-1 confirmed that it happened")


@pytest.mark.slow
async def test_a_viewer_sees_all_and_can_do_nothing_and_revocation_reaches_an_open_page(
    desk, visit, reviewers
):
    run = await desk("Refund A-2088")
    request = await request_of(run)
    page = await visit("viewer-3")
    await expect(card_of(page, run)).to_contain_text("Only a reviewer can decide")
    await expect(page.locator("#requests button")).to_have_count(0)
    decision = {"workflow_id": run.id, "request_id": request.id, "action": "approve"}
    assert (await page.request.post("/api/decisions", data=decision)).status == 403
    assert (await page.request.get("/start")).status == 403
    assert (await run.status()).state == "waiting"

    reviewers.revoke("viewer-3")
    await expect(page.get_by_role("alert")).to_contain_text("You are signed out")
    await expect(page.get_by_role("alert").get_by_role("link")).to_have_attribute("href", "/sign-in")
    await page.reload()
    await expect(page.get_by_role("heading")).to_have_text("Sign in")


@pytest.mark.slow
async def test_with_no_worker_the_inbox_lists_and_a_decision_is_kept(client, visit):
    async with serve_agents(await connect(), [support_agent()]):
        run = await client.start("support", "Refund A-2088", context={"customer": "c-1"})
        await request_of(run)
    page = await visit("reviewer-1")
    await press(card_of(page, run), "Approve")
    await confirm(page)
    await expect(card_of(page, run)).to_contain_text("Recorded, not yet confirmed")
    assert paid() == []
    async with serve_agents(await connect(), [support_agent()]):
        await run.result()
    assert paid() == [("A-2088", "54.00")]


async def test_the_inbox_is_paged_with_the_soonest_to_expire_first(client, serve, http):
    def gated(name, hours):
        @tool(name=name, approval=Approval(timeout=timedelta(hours=hours)))
        def pay(number: int) -> None:
            """Pay."""

        return pay

    calls = [call("patient", number=-1), *(call("urgent", number=n) for n in range(REQUESTS_PER_PAGE))]
    await serve(Agent("payer", model=ScriptedModel([calls]), tools=[gated("patient", 9), gated("urgent", 1)]))
    await client.start("payer", "Pay them all")

    async def all_listed():
        return [request.agent for request in await client.pending()] == ["payer"] * len(calls)

    await eventually(all_listed)
    viewer = http("viewer-3")
    first, second = [(await viewer.get("/", params={"page": number})).text for number in (1, 2)]
    assert (first.count("<code>urgent"), first.count("<code>patient")) == (REQUESTS_PER_PAGE, 0)
    assert (second.count("<code>urgent"), second.count("<code>patient")) == (0, 1)
    assert ('rel="next"' in first, 'rel="next"' in second) == (True, False)
