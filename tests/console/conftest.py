import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import httpx2
import pytest
from playwright.async_api import async_playwright, expect

from toolbridge.console import serve_console
from toolbridge.desk import support_agent
from toolbridge.reviewers.accounts import Reviewers

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PEOPLE = {"reviewer-1": "reviewer", "lead-2": "reviewer", "viewer-3": "viewer"}


@pytest.fixture
def reviewers(env):
    return Reviewers(Path(".toolbridge/reviewers.json"))


@pytest.fixture
def tokens(reviewers):
    return {name: reviewers.add(name, role)[1] for name, role in PEOPLE.items()}


@pytest.fixture
async def console(client, tokens):
    async with serve_console(client, port=0, agents=["support"]) as served:
        yield served


@pytest.fixture
async def desk(client, serve):
    """`await desk(prompt)` starts a run of the support desk, which a worker serves."""
    await serve(support_agent())
    return lambda prompt, customer="c-1", id=None: client.start(
        "support", prompt, id=id, context={"customer": customer}
    )


@pytest.fixture
async def http(console, tokens):
    """`http(name)` calls the console with that person's token, and `http()` as a stranger."""
    async with AsyncExitStack() as stack:

        def calling_as(name=None):
            headers = {"Authorization": f"Bearer {tokens[name]}"} if name else {}
            caller = httpx2.AsyncClient(base_url=console.url, headers=headers, timeout=60, trust_env=False)
            stack.push_async_callback(caller.aclose)
            return caller

        yield calling_as


@pytest.fixture
async def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield launched
        await launched.close()


@pytest.fixture
async def visit(console, tokens, browser):
    """`await visit(name)` is a page on which that person has signed in. A script error fails the test."""
    faults = []

    def note_policy_breach(message):
        if "Content Security Policy" in message.text and message.page.url.startswith(console.url):
            faults.append(message.text)

    async def sign_in(name, path="/", **options):
        page = await (await browser.new_context(base_url=console.url, **options)).new_page()
        page.on("pageerror", lambda error: page.url.startswith(console.url) and faults.append(error))
        page.on("console", note_policy_breach)
        await page.goto(path)
        await page.get_by_label("Your token").fill(tokens[name])
        await page.get_by_role("button", name="Sign in").click()
        await expect(page.locator("#person")).to_have_text(name)
        await page.wait_for_load_state()
        return page

    yield sign_in
    assert faults == []
