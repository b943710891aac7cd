"""A reviewer sees the customer's photo."""

import base64
import hashlib

import pytest
from playwright.async_api import expect

from tests.console.browsing import card_of, dialog_of, press
from tests.support.pictures import PDF, picture
from tests.support.waiting import request_of

pytestmark = pytest.mark.usefixtures("store")

PHOTO = picture("JPEG", (640, 480))


def chosen(name, data):
    return {"name": name, "mimeType": "image/jpeg", "buffer": data}


async def shows_the_photo(place):
    await expect(place.locator(".files img").first).to_have_js_property("naturalWidth", 640)


@pytest.mark.slow
async def test_the_desk_takes_a_photo_and_shows_it_to_the_reviewer(client, desk, visit):
    page = await visit("reviewer-1", "/start")
    await page.get_by_label("Message").fill("Hello.")
    await page.get_by_label("Context").fill("customer=c-1")
    await page.get_by_label("Files").set_input_files([chosen("invoice.pdf", PDF.data)])
    taken = client.chat("support", context={"customer": "c-1"})
    await taken.post("Hello.", id="opening")
    await page.locator("[name=id]").fill(taken.id)
    await press(page, "Start chat")
    await expect(page.get_by_role("alert")).to_contain_text("A new chat needs a new ID")
    await page.locator("[name=id]").fill(f"{taken.id}-2")
    await press(page, "Start chat")
    await expect(page.locator("#timeline .files")).to_contain_text("invoice.pdf")
    chat = client.run(page.url.rpartition("/")[2])

    await (
        page.get_by_label("Files")
        .and_(page.locator("input"))
        .set_input_files([chosen("a.jpg", PHOTO.data[:-900])])
    )
    await press(page, "Send")
    await expect(page.locator("#timeline")).to_contain_text("Not read: the image is damaged or cut short.")
    async with page.expect_download() as download:
        await page.get_by_role("link", name="a.jpg").click()
    assert (await download.value).suggested_filename == "a.jpg"
    await (
        page.get_by_label("Files")
        .and_(page.locator("input"))
        .set_input_files([chosen("<b>box.jpg", PHOTO.data)])
    )
    await page.get_by_role("textbox", name="Message").fill("A-2088 came damaged. Refund it.")
    await page.locator(".composer").evaluate("form => form.dataset.mostBytes = 100")
    await press(page, "Send")
    await expect(page.locator(".composer")).to_contain_text(
        "Not sent. These files have 1 MB, and the limit is"
    )
    await page.locator(".composer").evaluate("form => form.dataset.mostBytes = 1e6")
    await press(page, "Send")
    await shows_the_photo(page.locator("#timeline"))

    await request_of(chat)
    await page.goto("/")
    await expect(card_of(page, chat)).to_contain_text("<b>box.jpg")
    await shows_the_photo(card_of(page, chat))
    await expect(card_of(page, chat).locator("> .earlier-files")).to_contain_text(
        "2 files from earlier messages"
    )
    await expect(card_of(page, chat).locator("> .files")).not_to_contain_text("invoice.pdf")
    await press(card_of(page, chat), "Approve")
    await shows_the_photo(dialog_of(page))


async def test_a_file_is_only_for_those_signed_in_and_is_never_active(http):
    upload = {"name": "x.html", "data": base64.b64encode(PDF.data).decode()}
    page = b"<html><script>alert(1)</script>"
    new = {
        "agent": "support",
        "prompt": "Hello.",
        "files": [upload, {"data": base64.b64encode(page).decode()}],
    }
    assert (await http("reviewer-1").post("/api/runs", json=new)).status_code == 201
    address = f"/api/files/{hashlib.sha256(PDF.data).hexdigest()}"
    assert (await http().get(address)).status_code == 401
    got = await http("viewer-3").get(address)
    assert (got.content, got.headers["content-type"]) == (PDF.data, "application/pdf")
    assert got.headers["content-disposition"].startswith("attachment")
    assert got.headers["x-content-type-options"] == "nosniff"
    got = await http("viewer-3").get(f"/api/files/{hashlib.sha256(page).hexdigest()}")
    assert (got.content, got.headers["content-type"]) == (page, "application/octet-stream")
    assert got.headers["content-disposition"] == "attachment"
    assert (await http("viewer-3").get(f"/api/files/{'0' * 64}")).status_code == 404


@pytest.mark.slow
async def test_a_resend_with_a_new_photo_keeps_the_photo(client, desk, visit):
    chat = client.chat("support", context={"customer": "c-1"})
    await chat.send("Hello.")
    page = await visit("reviewer-1", f"/runs/{chat.id}")

    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await page.route("**/api/messages", lose_the_answer, times=1)
    await page.get_by_role("textbox", name="Message").fill("See this.")
    await press(page, "Send")
    await expect(page.locator(".composer")).to_contain_text("No answer came")
    await page.locator(".composer [type=file]").set_input_files([chosen("box.jpg", PHOTO.data)])
    await press(page, "Send")
    await shows_the_photo(page.locator("#timeline"))
