"""What the model was given, and what a guard did, in the console."""

import pytest
from playwright.async_api import expect

from tests.support.agents import echo, scripted
from toolbridge import Blocked, Guard


@pytest.mark.slow
async def test_a_step_links_to_its_instructions_which_know_who_is_signed_in(client, serve, http, visit):
    await serve(scripted(["Hello."], echo, instructions=lambda ctx: f"<b>Help</b> {ctx.started_by}."))
    bot = http("reviewer-1")
    id = (await bot.post("/api/runs", json={"agent": "agent", "prompt": "Hi."})).json()["id"]
    await client.run(id).result()
    assert (await bot.get(f"/api/steps/1/{id}")).json()["tools"][0]["name"] == "echo"
    assert (await bot.get(f"/api/steps/2/{id}")).status_code == 404

    page = await visit("viewer-3")
    await page.goto(f"/runs/{id}")
    await expect(page.locator(".facts")).to_contain_text("by reviewer-1")
    await page.get_by_role("link", name="What the model was given").click()
    await expect(page.locator("main")).to_contain_text("<b>Help</b> reviewer-1.")


async def test_a_blocked_message_shows_the_guards_words(launch, http):
    def block(text, ctx):
        raise Blocked("Not that, please.")

    run = await launch(scripted(["Hello."], guard=Guard(message=block)))
    await run.result()
    assert "Not that, please." in (await http("viewer-3").get(f"/runs/{run.id}")).text
