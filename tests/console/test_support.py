"""Staff talk to a customer from the support view."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.agui.test_router import application, text_of
from tests.support.agents import Till, scripted
from tests.support.pictures import PDF
from tests.support.waiting import eventually, next_event, request_of
from toolbridge import Human
from toolbridge.testing import call

from .browsing import PHONE, confirm, dialog_of, press

# The customer's side: a page of the application's own origin, which posts as an AG-UI client does.
_WRITE = """async ([url, id, content]) => {
  const body = JSON.stringify({ threadId: "t", runId: id, messages: [{ id, role: "user", content }] });
  const headers = { "content-type": "application/json", "x-customer": "c-1" };
  const lines = (await (await fetch(url, { method: "POST", body, headers })).text()).split("\\n");
  return lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
}"""


def front(messages):
    if "person" in messages[-1].text:
        return call("transfer_to_human", reason="<b>Upset</b> about a parcel.")
    return call("pay", order="A", cents=1) if messages[-1].text == "pay" else "The agent again."


@pytest.mark.slow
@pytest.mark.usefixtures("store", "signing")
async def test_staff_on_a_phone_answer_a_customer_and_hand_back(
    client, serve, reviewers, tokens, visit, browser
):
    tokens["ann"] = reviewers.add("ann", "reviewer", ["support"])[1]
    await serve(scripted(front, handoffs=[Human(groups=["support"])]))
    async with application(client, "agent") as url:
        await (customer := await browser.new_page()).goto(url.removesuffix("chat") + "openapi.json")

        def write(id, text):
            return asyncio.create_task(customer.evaluate(_WRITE, [url, id, text]))

        first = write("m-1", "Get me a person.")
        page = await visit("ann", viewport=PHONE, has_touch=True)
        await page.get_by_role("link", name="1 chat").click()
        await expect(page.get_by_role("article")).to_contain_text("<b>Upset</b> about a parcel.")
        await page.get_by_role("link", name="Get me a person.").click()
        other = await visit("reviewer-1", page.url)
        await expect(other.locator(".holder")).to_contain_text("It takes someone in support")

        await press(page, "Take over")
        await confirm(page)
        await page.get_by_label("Files").set_input_files(
            {"name": "label.pdf", "mimeType": "application/pdf", "buffer": PDF.data}
        )
        await page.get_by_role("textbox", name="Reply").fill("Here is your label.")
        await press(page, "Send")
        events = await first
        assert (text_of(events), "label.pdf" in str(events)) == ("Here is your label.", True)
        await expect(other.locator(".holder")).to_contain_text("ann has it")

        second = write("m-2", "<i>Thanks</i>. And the refund?")
        await expect(page.locator(".from-customer").last).to_contain_text("<i>Thanks</i>")
        await expect(page.get_by_role("textbox", name="Reply")).to_be_in_viewport()
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        await press(page, "Hand back")
        await dialog_of(page).get_by_label("Note").fill("Only store credit.")
        await confirm(page)
        events = await second
        assert (text_of(events), "store credit" in str(events)) == ("The agent again.", False)
        for words in ("Only store credit.", "The agent again."):
            await expect(page.locator("#timeline")).to_contain_text(words)
        await expect(page.get_by_role("textbox", name="Reply")).to_have_count(0)


async def test_the_api_takes_over_under_the_callers_own_name(client, serve, http):
    await serve(scripted(front, (till := Till(approval=True)).tool))
    posted = await (chat := client.chat("agent")).post("pay")
    await request_of(chat)
    one, two, about = http("reviewer-1"), http("lead-2"), {"workflow_id": chat.id}
    assert (await one.post("/api/takeovers", json=about)).json()["status"] == "settled"
    await next_event(chat, "takeover")
    for path, more in (("takeovers", {}), ("replies", {"text": "Hi."}), ("releases", {})):
        refused = await two.post(f"/api/{path}", json=about | more)
        assert (refused.status_code, "reviewer-1 has this chat" in refused.text) == (409, True)
        assert (await http("viewer-3").post(f"/api/{path}", json=about | more)).status_code == 403

    async def is_listed():
        return chat.id in [run["id"] for run in (await two.get("/api/handoffs")).json()]

    await eventually(is_listed)
    await two.post("/api/takeovers", json=about | {"instead_of": "reviewer-1"})
    await two.post("/api/replies", json=about | {"text": "Stopped it."})
    assert ((await posted.result()).staff, till.runs) == ("lead-2", [])
    for path in (f"/support/{chat.id}", f"/runs/{chat.id}", "/support", "/runs"):

        async def shows_holder(path=path):
            return "lead-2" in (await one.get(path)).text

        await eventually(shows_holder, 20)
