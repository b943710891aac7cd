"""The Temporal UI tells a run's story by itself, and reads an encrypted one through the console."""

import base64
import json

import pytest
from playwright.async_api import expect

from tests.support.waiting import request_of

MARKDOWN = "**now** [a](/b) ![c](/d) <i>e</i> `f` &amp; $x$ http://g.test \\"


@pytest.mark.slow
async def test_a_refund_reads_as_a_story(desk, visit):
    run = await desk(f"Refund A-2088 {MARKDOWN} \u202e")
    request = await request_of(run)
    console = await visit("reviewer-1", f"/runs/{run.id}")
    async with console.context.expect_page() as opened:
        await console.get_by_role("link", name="Open in Temporal").click()
    page = await opened.value

    await page.get_by_role("tab", name="User Metadata").click()
    summary, details = (page.locator("iframe").nth(n).content_frame.locator("main") for n in (0, -1))
    await expect(summary).to_have_text("Run of support")
    await expect(details).to_contain_text(f"Refund A-2088 {MARKDOWN} <U+202E>")
    await expect(summary.locator("p *")).to_have_count(0)
    for words in ("Waiting for approval (0 of 1)", "Cost so far: $0", request.preview, "customer=c-1"):
        await expect(details).to_contain_text(words)
    signal = json.loads(await details.locator("pre").last.inner_text()) | {"by": "reviewer-1"}
    await run.handle.signal("decide", signal)
    await run.result()

    await page.get_by_role("tab", name="Timeline").click()
    refund = 'Step 3 · issue_refund(order_id="A-2088", reason="damaged")'
    for label in (
        "Step 1 · scripted:script",
        'Step 1 · lookup_order(order_id="A-2088")',
        f"Approval expires: {refund}",
        f"issue_refund • Approved by reviewer-1: {refund}",
        "after reviewer-1 approved issue_refund",
        '"stopped": "done"',
    ):
        await expect(page.get_by_text(label).first).to_be_attached()


async def test_the_step_after_a_denial_says_who_denied_what(desk):
    run = await desk("Refund A-2088")
    await run.deny((await request_of(run)).id, by="reviewer-1")
    await run.result()
    labels = [event.user_metadata.summary.data for event in (await run.handle.fetch_history()).events]
    assert any(b"after reviewer-1 denied issue_refund" in label for label in labels)


@pytest.mark.own_server
@pytest.mark.usefixtures("encryption")
class TestEncrypted:
    @pytest.mark.slow
    async def test_the_ui_reads_a_run_through_the_console(self, client, console, desk, visit):
        run = await desk("Where is A-1042?")
        await run.result()
        page = await visit("viewer-3")
        await page.goto(client.link(run.id))
        await expect(page.get_by_text("encryption-key-id").first).to_be_attached()
        await expect(page.get_by_text("Where is A-1042?")).to_have_count(0)

        await page.get_by_test_id("data-encoder-status").first.click()
        await page.get_by_text("Use my browser setting").click()
        await page.locator("#data-encoder-endpoint-input").fill(f"{console.url}/codec")
        await page.get_by_text("Include cross-origin credentials").click()
        await page.get_by_role("button", name="Apply").click()
        await page.reload()
        for words in ('"prompt": "Where is A-1042?"', 'lookup_order(order_id="A-1042")'):
            await expect(page.get_by_text(words).first).to_be_attached()

    async def test_the_codec_serves_the_ui_alone_and_vouches_for_no_forgery(self, client, http):
        def payloads(value, encoding="json/plain"):
            kind, data = (base64.b64encode(text.encode()).decode() for text in (encoding, json.dumps(value)))
            return {"payloads": [{"metadata": {"encoding": kind}, "data": data}]}

        reviewer, viewer, ui = http("reviewer-1"), http("viewer-3"), client.settings.ui_url
        decision = {"request_id": "r", "action": "approve", "by": "reviewer-1"}
        sealed = (await reviewer.post("/codec/encode", json=payloads(decision))).json()
        assert sealed != payloads(decision)
        opened = await viewer.post("/codec/decode", json=sealed, headers={"Origin": ui})
        assert (opened.json(), opened.headers["access-control-allow-origin"]) == (payloads(decision), ui)

        for response, status in [
            (await http().post("/codec/decode", json=sealed), 401),
            (await viewer.post("/codec/decode", json=sealed, headers={"Origin": "http://other.test"}), 403),
            (await viewer.post("/codec/decode", content="payloads"), 400),
            (await viewer.post("/codec/encode", json=payloads(decision | {"by": "viewer-3"})), 403),
            (await reviewer.post("/codec/encode", json=payloads(decision | {"by": "lead-2"})), 403),
            (await reviewer.post("/codec/encode", json=payloads("state", "binary/plain")), 403),
            (await viewer.get("/api/requests", headers={"Origin": ui}), 200),
        ]:
            assert response.status_code == status
            assert "access-control-allow-origin" not in response.headers
