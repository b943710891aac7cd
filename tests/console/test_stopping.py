"""Pausing, what limits have used, and undoing, from the console."""

from datetime import timedelta

import pytest
from playwright.async_api import expect

from tests.console.browsing import confirm, press
from tests.support.tickets import clerk, ticket
from tests.support.waiting import eventually
from tests.undo.shop import Shop
from toolbridge import Limit


@pytest.mark.slow
async def test_a_call_is_paused_resumed_counted_and_undone(client, serve, http, visit):
    shop = Shop(
        charge={
            "limits": [Limit("day", count=4, per=lambda args, ctx: "<b>day</b>", window=timedelta(days=1))]
        }
    )
    await serve(clerk(shop.charge))
    assert (await http("viewer-3").post("/api/pauses", json={"reason": "No."})).status_code == 403
    page = await visit("reviewer-1", "/limits")
    await press(page, "Pause")
    await page.get_by_role("combobox", name="Tool").select_option("charge")
    await page.get_by_role("textbox", name="Reason").fill("The <i>bank</i> is down.")
    await confirm(page)
    await expect(page.locator("#paused")).to_contain_text("reviewer-1 paused the tool charge")

    run = await ticket(client, "A", 5, tool="charge")
    await page.goto(f"/runs/{run.id}")
    await expect(page.locator("#paused")).to_contain_text("The <i>bank</i> is down.")
    await expect(page.locator("#requests")).to_contain_text("It runs once the pause is lifted.")
    assert shop.log == []
    await press(page, "Resume")
    await confirm(page)
    (made,) = (await run.result()).calls
    await page.goto("/limits")
    await expect(page.get_by_role("row").filter(has_text="<b>day</b>")).to_contain_text("1 of 4 calls")

    order = {"workflow_id": run.id, "call_id": made.id, "reason": "A mistake."}
    assert (await http("viewer-3").post("/api/undos", json=order)).status_code == 403
    await page.goto(f"/runs/{run.id}")
    await page.get_by_role("link", name="Undo…").click()
    await press(page, "Undo")
    await page.get_by_role("textbox", name="Reason").fill("A mistake.")
    await confirm(page)
    await eventually(lambda: shop.log == ["charge", "refund"])
    await expect(page.locator(".barred")).to_contain_text("It is undone already")
    await page.get_by_role("link", name="The run that undoes it").click()
    await expect(page.locator("#timeline")).to_contain_text("These were taken back")
