"""What an auditor works with: the archive, its sheet, the keys and the costs."""

import csv
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from playwright.async_api import expect

from tests.audit.archived import record
from tests.cli.invoking import cli, cli_json
from tests.console.browsing import confirm, press
from tests.support.agents import Till, scripted
from tests.support.waiting import eventually
from toolbridge.audit import archive as archiving
from toolbridge.audit.archive import Archive, name_of
from toolbridge.console.routes import audit
from toolbridge.console.views.formats import money, places_for
from toolbridge.store.objects import Store
from toolbridge.testing import call

pytestmark = pytest.mark.usefixtures("store")


@pytest.mark.slow
async def test_the_audit_page_finds_pages_and_exports_what_is_on_screen(store, visit, http, env):
    env.setattr(audit, "RECORDS_PER_PAGE", 3)
    records = [record(f"2020-0{1 + n // 6}-1{n % 6}", n, by="lead-2", customer=f"C-{n}") for n in range(10)]
    for n, made in enumerate(records):
        made.call.arguments = {"amount": f"-{n}.50", "to": {"name": "=Zoë"}}
        made.call.approved_by = ["lead-2"] * (n == 4)
        await Archive(Store(store.as_uri(), None)).add(made)
    page = await visit("viewer-3", "/audit")
    rows = page.locator(".record .context")

    async def shows(*numbers):
        await expect(rows).to_have_text([f"customer C-{n}" for n in numbers])

    await expect(page.get_by_text("No records match")).to_be_visible()
    await page.get_by_label("From (UTC)").fill("")
    await press(page, "Filter")
    await shows(9, 8, 7)
    await expect(page.locator(".record .left").first).to_have_text("2020-02-13 12:00:00 UTC")
    for way, numbers in [
        ("Next", (6, 5, 4)),
        ("Next", (3, 2, 1)),
        ("Previous", (6, 5, 4)),
        ("Previous", (9, 8, 7)),
    ]:
        await page.get_by_role("link", name=way).click()
        await shows(*numbers)
    for query, numbers in [
        ("search=Customer+%3D+c-7", [7]),
        ("search=c-7&tool=PAY", [7]),
        ("since=2020-01-11&until=2020-01-10", [1, 0]),
        ("approved_by=Lead-2", [4]),
    ]:
        await page.goto(f"/audit?{query}")
        await shows(*numbers)

    (store / name_of(records[9])).write_text("{")
    await page.get_by_label("Approved by").fill("")
    await page.get_by_label("From (UTC)").fill("2020-02-01")
    await page.get_by_label("To (UTC)").fill("2020-02-29")
    await page.get_by_role("searchbox").fill("zoë")
    async with page.expect_download() as started:
        await press(page, "Download CSV")
    download = await started.value
    assert (
        download.suggested_filename == "audit_2020-02-01_to_2020-02-29_INCOMPLETE_1_unreadable_search-zoë.csv"
    )
    saved = (await download.path()).read_bytes()
    same = await cli("audit", "--csv", "--since=2020-02-01", "--until=2020-02-29", "--search=zoë", code=1)
    assert (saved, saved[:3]) == (same.stdout_bytes, b"\xef\xbb\xbf")
    *good, damaged = csv.DictReader(saved.decode("utf-8-sig").splitlines())
    assert sum(Decimal(row["arguments.amount"]) for row in good) == Decimal("-22.50")
    assert {row["arguments.to.name"] for row in good} == {"'=Zoë"}
    assert (damaged["outcome"], name_of(records[9]) in damaged["result"]) == ("unreadable", True)

    env.setattr(audit, "_MOST_READ", 2)
    env.setattr(archiving, "_READ_AT_ONCE", 2)
    await page.goto("/audit?search=c-3&until=2020-01-31")
    await expect(page.locator("#records")).to_have_text(
        re.compile("^\\s*This page has searched back only as far as 2020-01-14")
    )
    await page.get_by_role("link", name="Next").click()
    await shows(3)


@pytest.mark.slow
async def test_keys_are_listed_linked_from_a_refusal_and_forgotten_with_a_reason(client, serve, visit, http):
    till = Till(key=lambda args, ctx: ("north", args.order))
    await serve(
        scripted(
            lambda m: call("pay", order="A-77", cents=int(m[0].text)) if len(m) == 1 else "Done.", till.tool
        )
    )
    paid = await client.start("agent", "5", context={"customer": "c-47", "_token": "s3cret"})
    await paid.result()
    refused = await client.start("agent", "9")
    await refused.result()
    [held] = await eventually(lambda: client.keys(state="done"))
    for search in ("a-7", "Customer = C-47", "north, A-77", paid.id.upper()):
        assert await client.keys(search=search) == [held], search
    assert await client.keys(search="s3cret") == []
    assert "Only the newest 1 key" in (await client.keys(scan=1)).caveat
    assert [found["key"] for found in await cli_json("keys", "list", "--tool", "PAY")] == [held.key]
    assert "But these are held" in (await cli("keys", "show", "pya", "A-77")).stdout
    viewer = http("viewer-3")
    [listed] = (await viewer.get("/api/held-keys")).json()
    looked_up = (await viewer.get("/api/keys", params={"tool": "pay", "key": ["north", "A-77"]})).json()
    assert (listed, listed["state"], "result" in listed) == (looked_up, "done", False)

    page = await visit("lead-2", "/keys?search=a-77")
    await expect(page.locator("tbody tr")).to_contain_text(['pay(order="A-77", cents=5)'])
    await page.goto(f"/runs/{refused.id}")
    await expect(page.locator(".call-event")).to_contain_text("Refused by its key")
    await expect(page.locator(".key-held").get_by_role("link", name=paid.id)).to_be_visible()
    await page.get_by_role("link", name="Its key").click()
    await expect(page.locator("#held")).to_contain_text(paid.id)
    await press(page, "Forget")
    await page.get_by_role("textbox", name="Reason").fill("The payment bounced")
    await confirm(page)
    await expect(page.locator("#held .state")).to_have_text("Free")
    await expect(page.locator("#held")).to_contain_text("lead-2 had it forgotten")


async def test_costs_are_for_a_calendar_month_with_one_number_of_decimals(launch, client, http):
    await (await launch(scripted(["Done."]))).result()
    await eventually(lambda: client.costs())
    month = f"{datetime.now(UTC):%Y-%m}"
    now, past = [(await http("viewer-3").get("/costs", params={"month": m})).text for m in (month, "2020-02")]

    assert (f"from {month}-01 to {month}-" in now, "<figure" in past) == (True, False)
    for amounts, shown in [("12.5 0.0312 0.001", "$12.50 $0.03 <$0.01"), ("0.5 0.0312", "$0.5000 $0.0312")]:
        figures = list(map(Decimal, amounts.split()))
        assert " ".join(money(figure, places_for(figures)) for figure in figures) == shown
