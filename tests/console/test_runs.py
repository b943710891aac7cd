"""Starting and watching runs in a browser, and what they cost."""

import threading
from datetime import date
from decimal import Decimal

import pytest
from playwright.async_api import expect

from tests.console.browsing import card_of, confirm, press
from tests.support.vendor import Reply, Vendor, in_order
from tests.support.waiting import eventually, request_of
from toolbridge import Agent, Approval, Tool
from toolbridge.console import serve_console
from toolbridge.console.views.chart import Chart
from toolbridge.providers.scripted import ScriptedModel, ScriptedTurn, call
from toolbridge.records.usage import Spend, SpendRow


@pytest.mark.slow
async def test_a_run_is_started_from_the_page_followed_cancelled_and_found(client, desk, visit):
    page = await visit("reviewer-1", "/start")
    await page.get_by_role("combobox", name="Agent").fill("support")
    await page.get_by_label("Message").fill("Refund A-2088\nplease")
    await page.get_by_label("Context").fill("{customer: c-1}")
    await press(page, "Start run")
    await expect(page.get_by_role("alert")).to_contain_text("Context: this cannot be read. Write a name")
    await page.get_by_label("Context").fill("customer = c-1")
    run = client.run(await page.locator("[name=id]").input_value())
    await press(page, "Start run")

    await expect(card_of(page, run)).to_contain_text("Refund 54.00 USD")
    assert (await request_of(run)).prompt == "Refund A-2088\nplease"
    await expect(page.locator("#timeline .turn-event")).to_have_count(3)
    await expect(page.locator("#timeline .call-event").first).to_contain_text('"status":"delivered"')
    await press(page.locator("#summary"), "Cancel run")
    await confirm(page)
    await expect(page.locator("#summary .state")).to_have_text("Cancelled")
    await expect(page.locator("#timeline")).to_contain_text("It was withdrawn")
    await expect(card_of(page, run)).to_have_count(0)

    await page.get_by_role("navigation").get_by_role("link", name="Runs").click()
    for state, count in (("cancelled", 1), ("completed", 0)):
        await page.get_by_label("Agent").select_option("support")
        await page.get_by_label("State").select_option(state)
        await press(page, "Filter")
        await page.wait_for_url(f"**/runs?*agent=support*state={state}*")
        await expect(page.get_by_role("row").filter(has_text=run.id)).to_have_count(count)


@pytest.mark.own_server
@pytest.mark.slow
async def test_a_chat_shows_text_as_it_is_written_and_a_retry_replaces_it(client, serve, visit):
    first_seen, second_seen = threading.Event(), threading.Event()

    def writing(start, seen):
        yield start
        seen.wait(60)
        yield " and the rest."

    replies = [
        Reply(writing("A false start", first_seen), fault="reset"),
        Reply(writing("Hello", second_seen)),
    ]
    with Vendor(in_order(*replies, Reply("Goodbye."))) as vendor:
        await serve(Agent("greeter", model=vendor.model("chat:unlisted-model")))
        page = await visit("reviewer-1", "/start")
        await page.get_by_role("combobox", name="Agent").fill("greeter")
        await page.get_by_label("Message").fill("Hi")
        await press(page, "Start chat")
        passing = page.locator("#passing .bubble")
        await expect(passing).to_have_text("A false start")
        await page.get_by_role("textbox", name="Message").fill("Bye")
        first_seen.set()
        await expect(passing).to_have_text("Hello")
        second_seen.set()
        await expect(page.locator(".answer-event")).to_have_count(1)
        await expect(passing).to_have_count(0)

        await page.keyboard.press("Enter")
        await expect(page.locator("#timeline .bubble")).to_have_text(
            ["Hi", "Hello and the rest.", "Bye", "Goodbye."]
        )
        await expect(page.locator(".retry-event")).to_have_count(1)
        await press(page.locator("#summary"), "End chat")
        await confirm(page)
        await expect(page.locator("#summary .state")).to_have_text("Completed")

    async def counted():
        return any(row.agent == "greeter" and row.spend.turns == 2 for row in await client.costs())

    await eventually(counted)
    await page.goto("/costs")
    await expect(page.locator(".chart .unpriced")).to_have_count(1)
    await expect(page.get_by_role("row").filter(has_text="unlisted-model").first).to_contain_text("Unpriced")


@pytest.mark.slow
async def test_markup_in_every_text_field_stays_text(client, serve, visit):
    def markup(place):
        return f"</textarea>\"'><img src=x class=injected>{{{{7*7}}}}{place}"

    def act(args, ctx):
        if ctx.attempt == 1:
            raise ConnectionError(markup("failure"))
        return markup("result")

    name = markup("name")
    properties = {
        name: {"type": "string", "description": markup("description")},
        "kind": {"enum": [markup("choice")]},
    }
    schema = {"type": "object", "properties": properties}
    approval = Approval(preview=lambda args, ctx: markup("preview"))
    turn = ScriptedTurn(
        text=markup("text"), calls=[call("act", **{name: markup("value")}), call(markup("tool"))]
    )
    model = ScriptedModel([turn, call("act", **{name: "again"}), markup("answer")])
    await serve(
        Agent("actor", model=model, tools=[Tool.from_schema("act", "Act.", schema, act, approval=approval)])
    )
    run = await client.start("actor", markup("prompt"), id=markup(client.settings.task_queue))
    first = await request_of(run)

    async def shows(*places):
        for place in places:
            await expect(page.locator("main")).to_contain_text(markup(place))
        await expect(page.locator(".injected")).to_have_count(0)

    page = await visit("reviewer-1")
    await shows("preview", "prompt", "name", "value", "description", "choice", client.settings.task_queue)
    await page.get_by_role("article").get_by_role("link").click()
    await shows("preview", "prompt", "text", "tool")
    await run.approve(first.id, by=markup("approver"))
    await shows("approver", "failure")
    await press(page, "It did not happen")
    await confirm(page)
    await request_of(run, but=[first])
    await press(page, "Deny")
    await page.get_by_role("textbox", name="Reason").fill(markup("reason"))
    await confirm(page)
    await shows("reason", "result", "answer")
    await page.reload()
    await shows("reason", "result", "answer", "approver", "failure")
    await page.goto("/runs?agent=actor")
    await shows("prompt")


async def test_an_open_stream_ends_with_the_console_or_with_its_readers_token(client, desk, http, reviewers):
    run = await desk("Refund A-2088")
    request = await request_of(run)
    async with http("viewer-3").stream("GET", f"/live/{run.id}") as revoked:
        lines = revoked.aiter_lines()
        while "Asked for approval" not in await anext(lines):
            pass
        reviewers.revoke("viewer-3")

        async with serve_console(client, port=0) as other:
            reader = http("lead-2")
            stopped = await reader.send(
                reader.build_request("GET", f"{other.url}/live/{run.id}"), stream=True
            )
        assert b"event: end" not in await stopped.aread()  # so that the browser comes back

        await run.deny(request.id, by="reviewer-1")
        assert not any([line async for line in lines])


def test_the_chart_stacks_models_by_day_and_keeps_unpriced_turns():
    def row(day, agent, model, **spend):
        return SpendRow(day=f"2026-03-0{day}", agent=agent, model=model, spend=Spend(turns=1, **spend))

    rows = [
        row(1, "a", "small", priced=Decimal("0.5")),
        row(1, "a", "large", priced=Decimal(1)),
        row(1, "b", "large", priced=Decimal(2)),
        row(3, "a", "new", unpriced_turns=1),
    ]
    chart = Chart(rows, date(2026, 3, 1), days=3)
    assert (chart.ceiling, chart.total.priced, chart.total.cost) == (4, Decimal("3.5"), None)
    assert [(s.model, s.top, s.height) for s in chart.bars[0].slices] == [
        ("large", 25, 75),
        ("small", 12.5, 12.5),
    ]
    assert [bar.spend.unpriced_turns for bar in chart.bars] == [0, 0, 1]
