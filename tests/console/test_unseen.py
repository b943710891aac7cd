"""Nobody approves what they have not seen, and everybody learns what came of it."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.console.browsing import card_of, confirm, confirm_edit, dialog_of, press
from tests.support.agents import Till, scripted
from tests.support.waiting import next_event, request_of, story
from toolbridge import Approval, ToolError, connect
from toolbridge.desk import payments
from toolbridge.testing import call
from toolbridge.worker import serve as serve_agents

SCRIPT = [call("pay", order="A", cents=90), "Done."]


async def decisions(run):
    return [event.verdict.decision for event in await story(run) if event.kind == "decision"]


@pytest.mark.slow
async def test_an_edit_shows_its_preview_and_quorum_and_a_second_step_commits_that(desk, visit):
    run = await desk("Refund B-3001, it arrived damaged", "c-2")
    await request_of(run)
    page = await visit("reviewer-1")
    dialog = dialog_of(page)
    await press(card_of(page, run), "Edit")
    await expect(dialog.locator(".about")).to_contain_text([f"{run.id} customer c-2"])
    await page.get_by_label("order_id").fill("b 1")
    await confirm(page)
    await expect(page.get_by_role("alert")).to_have_text("order_id is not in the form that this field takes.")
    await press(dialog, "Back")
    await press(card_of(page, run), "Edit")
    await expect(page.get_by_label("order_id")).to_have_value("b 1")
    await expect(page.get_by_role("alert")).to_have_count(0)
    await page.get_by_label("order_id").fill("B-3001")

    await page.get_by_role("combobox", name="reason").select_option(label="late")
    await dialog.locator("[type=submit]").dblclick()
    for words in ("Refund 62.10 USD", 'reason: "damaged" → "late"', "the only one needed: it runs at once"):
        await expect(dialog).to_contain_text(words, use_inner_text=True)
    assert (await decisions(run), payments.receipts()) == ([], [])

    await press(dialog, "Approve with changes")
    await expect(page.get_by_role("status")).to_contain_text("It went through")
    await run.result()
    assert [str(receipt.amount_usd) for receipt in payments.receipts()] == ["62.10"]
    await page.goto(f"/runs/{run.id}")
    await expect(page.locator("#timeline")).to_contain_text("They saw the edit's preview first")


@pytest.mark.slow
async def test_the_second_person_sees_the_edit_and_that_their_click_pays_and_its_refusal(launch, visit):
    till = Till(ToolError("The card is closed."), approval=Approval(quorum=2))
    run = await launch(scripted(SCRIPT, till.tool))
    await request_of(run)
    page = await visit("reviewer-1")
    await press(card_of(page, run), "Edit")
    await page.get_by_role("textbox", name="cents").fill("20.00")
    await confirm(page)
    await expect(page.get_by_role("alert")).to_have_text(
        "cents must be a whole number, with no decimal point."
    )
    await page.get_by_role("textbox", name="cents").fill("300")
    await confirm_edit(page)

    lead = await visit("lead-2")
    await press(card_of(lead, run).filter(has_text="edited this"), "Approve")
    for words in ("reviewer-1 edited this", "cents: 90 → 300", "the last of 2: it runs at once"):
        await expect(dialog_of(lead)).to_contain_text(words)
    await confirm(lead)
    for voter in (page, lead):
        await expect(voter.locator("#notices")).to_contain_text("It did not go through")
        await expect(voter.locator("#notices")).to_contain_text("The card is closed.")
    await press(lead, "Dismiss")
    await expect(lead.locator(".notice")).to_have_count(0)


@pytest.mark.parametrize("touch", [False, True])
@pytest.mark.slow
async def test_the_gesture_that_opens_a_dialog_cannot_confirm_it(launch, visit, touch):
    till = Till(ConnectionError("the line dropped"))
    run = await launch(scripted(SCRIPT, till.tool))
    await request_of(run, "in_doubt")
    page = await visit("reviewer-1", has_touch=touch, viewport={"width": 390, "height": 740})
    await page.clock.install()
    opener = card_of(page, run).get_by_role("button", name="It did not happen")
    await opener.click()
    box = await dialog_of(page).locator("[type=submit]").bounding_box()
    await page.keyboard.press("Escape")

    await page.clock.pause_at(await page.evaluate("Date.now() / 1000 + 5"))  # a slow machine is not a pause
    await opener.click()
    hit = page.touchscreen.tap if touch else page.mouse.click
    for _ in range(3):
        await hit(box["x"] + 10, box["y"] + 10)
        await page.clock.run_for(400)
    await expect(dialog_of(page).locator("form")).not_to_have_attribute("aria-busy", "true")
    assert await decisions(run) == []
    await page.clock.resume()
    await confirm(page)
    await next_event(run, "decision")


@pytest.mark.slow
async def test_a_tab_whose_session_became_another_persons_refuses_and_updates(launch, visit, tokens):
    run = await launch(scripted(SCRIPT, Till(approval=True).tool))
    await request_of(run)
    page = await visit("reviewer-1")
    await press(card_of(page, run), "Deny")
    await page.get_by_role("textbox", name="Reason").fill("   ")
    await confirm(page)
    await expect(page.get_by_role("alert")).to_contain_text("only spaces")
    await page.get_by_role("textbox", name="Reason").fill("Too old")
    await page.request.post("/sign-in", form={"token": tokens["lead-2"]})
    await confirm(page)
    await expect(page.locator("#person")).to_have_text("lead-2")
    await expect(page.get_by_role("status")).to_contain_text("Nothing was sent")
    assert await decisions(run) == []


@pytest.mark.slow
async def test_it_did_not_happen_says_what_will_really_follow(launch, visit):
    till = Till(ConnectionError("the line dropped"), approval=Approval(quorum=2))
    run = await launch(scripted(SCRIPT, till.tool))
    asked = await request_of(run)
    for name in ("reviewer-1", "lead-2"):
        await run.approve(asked.id, by=name)
    doubt = await request_of(run, "in_doubt")
    page = await visit("reviewer-1")
    await press(card_of(page, run), "It did not happen")
    follows = dialog_of(page).locator(".consequence:visible")
    await expect(follows).to_contain_text("answer 1 of 2, so nothing runs yet")
    await run.resolve(doubt.id, by="lead-2", happened=False)
    await expect(follows).to_contain_text("It will run again")
    await run.cancel(by="lead-2")
    await expect(follows).to_have_text("It will not run again, since the run is stopping.")
    await expect(dialog_of(page)).to_contain_text("lead-2 cancelled this run")


@pytest.mark.slow
async def test_with_no_worker_all_see_what_waits_and_each_sender_is_told_what_came_of_it(
    client, serve, visit
):
    till = Till(approval=True)
    agent = scripted(SCRIPT, till.tool)
    async with serve_agents(await connect(), [agent]):
        run, other = [await client.start("agent", "Go") for _ in range(2)]
        await asyncio.gather(request_of(run), request_of(other))
    page, lead = await visit("reviewer-1"), await visit("lead-2")
    await expect(page.locator(".no-worker")).to_contain_text("No worker is polling")
    await press(card_of(page, run), "Approve")
    await confirm(page)
    await expect(card_of(lead, run)).to_contain_text("an approval by reviewer-1 waits for a worker")
    await press(card_of(lead, run), "Deny")
    await lead.get_by_role("textbox", name="Reason").fill("Too old")
    await confirm(lead)
    await expect(lead.get_by_role("status")).to_contain_text("It waits behind an approval by reviewer-1")
    await lead.goto(f"/runs/{other.id}")
    await press(lead.locator("#summary"), "Cancel run")
    await confirm(lead)
    await expect(lead.locator("#summary .state")).to_have_text("Cancelling")
    await expect(card_of(page, other)).to_contain_text("lead-2 cancelled this run")
    await expect(lead.locator(".notice")).to_have_count(2)
    await lead.goto("/runs")
    await expect(lead.locator(".no-worker")).to_be_visible()

    await serve(agent)
    await expect(page.locator("#notices")).to_contain_text("It went through. paid 90")
    for words in ("It was refused. Too late. reviewer-1 approved it.", "The run was cancelled."):
        await expect(lead.locator("#notices")).to_contain_text(words)
    await expect(lead.locator(".no-worker")).to_have_count(0)
    assert till.paid == [("A", 90)]
