"""Searching, filtering and paging in a browser, and the figures that lists give."""

import asyncio
from datetime import timedelta
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.console.browsing import card_of, dialog_of, press
from tests.support.agents import Till, scripted, unique
from tests.support.vendor import Reply, Vendor, in_order
from tests.support.waiting import eventually, next_event, request_of
from toolbridge import Agent, Approval, connect, tool
from toolbridge.console import serve_console
from toolbridge.console.routes import lists
from toolbridge.records.usage import Usage
from toolbridge.temporal.devserver import DevServer
from toolbridge.testing import ScriptedModel, call

SCRIPT = [call("pay", order="A", cents=90), "Done."]


@pytest.mark.slow
async def test_one_box_finds_a_customer_or_a_run_and_the_filters_offer_what_is_served(client, serve, visit):
    await serve(scripted(SCRIPT, Till(approval=True).tool), Agent("idle", ScriptedModel(["Hi"])))
    customer = unique("c")
    theirs = await client.start("agent", "Go", context={"customer": customer, "_token": "s3cret"})
    other = await client.start("agent", "Go", id="..", context={"customer": "c-other"})
    await client.start("agnet", "Go")
    await asyncio.gather(request_of(theirs), request_of(other))
    page = await visit("viewer-3")
    await expect(page.locator("#total")).to_contain_text("2 requests waiting")
    await expect(page.get_by_label("Agent").locator("option")).to_have_text(
        ["All", "agent", "idle", "support"]
    )

    for path, rows in ("/", page.get_by_role("article")), ("/runs", page.locator("tbody tr")):
        await page.goto(path)
        for typed, found in (f" {customer.upper()}", customer), (".. c-other", "c-other"):
            await page.get_by_role("searchbox").fill(typed)
            await press(page, "Filter")
            await expect(rows).to_contain_text([found])
            await expect(rows).to_have_count(1)
            assert "s3cret" not in await page.content()
    await page.locator("tbody a").click()
    await expect(page.locator(".facts")).to_contain_text("customer c-other")


@pytest.mark.slow
async def test_the_inbox_is_compact_and_a_colleagues_decisions_move_no_page(client, serve, visit, http, env):
    env.setattr(lists, "REQUESTS_PER_PAGE", 3)
    calls = [call("pay", order=f"N{n}", cents=n) for n in range(7)]
    sooner = Till(approval=Approval(timeout=timedelta(hours=1))).tool
    await serve(
        scripted([calls], Till(approval=True).tool), Agent("urgent", ScriptedModel([calls]), tools=[sooner])
    )
    run = await client.start("agent", "Go")
    page = await visit("reviewer-1")
    await expect(page.locator(".pager")).to_contain_text("1 to 3 of 7")
    assert (await page.get_by_role("article").first.bounding_box())["height"] < 100
    requests, onward = (
        await client.pending(),
        await page.get_by_role("link", name="Next").get_attribute("href"),
    )
    first_three = await http("viewer-3").get("/api/requests?limit=3")
    for request in requests[:2]:
        await run.deny(request.id, by="lead-2")
    await expect(page.locator("#total")).to_contain_text("5 requests")

    await page.goto(onward)
    await expect(page.locator(".request > h2")).to_have_text([request.preview for request in requests[3:6]])
    by_api = await http("viewer-3").get(
        "/api/requests", params={"after": first_three.headers["toolbridge-next"]}
    )
    assert [found["id"] for found in by_api.json()] == [request.id for request in requests[3:]]
    assert await client.pending(after=requests[2], limit=2) == requests[3:5]

    await page.get_by_role("link", name="Previous").click()
    await press(card_of(page, run).first, "Approve")
    await client.start("urgent", "Go")
    await expect(page.locator("#total")).to_contain_text("12 requests")
    await expect(dialog_of(page)).to_contain_text(requests[2].preview)
    await expect(page.get_by_role("alert")).to_have_count(0)  # it has only moved


@pytest.mark.own_server
@pytest.mark.slow
async def test_figures_add_up_or_say_that_they_are_partial(client, serve, visit):
    @tool(effect="read")
    async def linger() -> None:
        """Take a while."""
        await released.wait()

    released = asyncio.Event()
    Path("prices.json").write_text(
        '{"priced": {"input": 1000, "output": 1000, "cached_input": 100, "cache_write": 2000}}'
    )
    usage = Usage(input_tokens=700, cached_tokens=400, cache_write_tokens=200, output_tokens=100)
    with Vendor(in_order(Reply("Hi", usage=usage))) as vendor:
        await serve(Agent("greeter", vendor.model("anthropic:priced")), scripted([call("linger")], linger))
        done, stopped = await client.start("greeter", "Hi"), await client.start("agent", "Go")
        await done.result()
    await next_event(stopped, "turn")
    await stopped.handle.terminate(reason="It was stuck")
    released.set()
    await eventually(lambda: client.runs(state="terminated"))

    page = await visit("viewer-3", "/runs")
    await expect(page.locator("tbody .number")).to_have_text(["Partial", "$1.24"])
    await page.goto("/costs")
    await expect(page.locator(".partial")).to_contain_text("1 run may have spent more")
    row = page.get_by_role("region", name="By agent and model").locator("tbody td")
    await expect(row).to_have_text(
        ["greeter · anthropic:priced", "$1.24", "1", "0", "700", "400", "200", "100"]
    )
    await page.goto(f"/runs/{done.id}")
    await expect(page.locator(".turn-event")).to_contain_text(
        "700 in, 400 read from cache, 200 written to cache"
    )
    await page.goto(f"/runs/{stopped.id}")
    await expect(page.locator(".ended-event")).to_contain_text("The run was terminated: It was stuck.")


@pytest.mark.slow
async def test_a_page_comes_back_when_temporal_does(tokens, browser, tmp_path):
    with DevServer(file=tmp_path / "temporal.sqlite") as server:
        async with serve_console(await connect(server.address), port=0) as console:
            page = await browser.new_page(
                extra_http_headers={"Authorization": f"Bearer {tokens['viewer-3']}"}
            )
            server.stop()
            await page.goto(console.url)
            await expect(page.get_by_role("heading")).to_have_text("Not available right now")
            await asyncio.to_thread(server.start)
            await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
