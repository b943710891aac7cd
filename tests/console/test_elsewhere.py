"""The deciding path in Firefox, and behind a real TLS proxy."""

import base64
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.console.browsing import card_of, confirm, press
from tests.console.firefox import firefox
from tests.deployment.test_cloud import make_certificate
from tests.support.waiting import eventually, request_of
from toolbridge.desk import payments
from toolbridge.temporal.devserver import free_port

pytestmark = pytest.mark.slow
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate console.pem; ssl_certificate_key console.key;
        location / {{ proxy_pass {console}; proxy_set_header Host $http_host; }}
    }}
}}
"""


def installed(program):
    return shutil.which(program) or pytest.skip(f"{program} is not on PATH")


async def test_denying_editing_and_approving_in_firefox(desk, console, tokens):
    denied, edited = await desk("Refund A-2088"), await desk("Refund B-3001, it arrived damaged", "c-2")
    submit = "//dialog[@open]//button[@type='submit']"

    async def sign_in(name):
        await page.send("Navigate", url=f"{console.url}/sign-in")
        await page.type("//input[@name='token']", tokens[name])
        await page.click("//button[.='Sign in']")

    async def open_dialog(run, name):
        await page.click(f"//article[contains(., '{run.id}')]/footer/button[.='{name}']")

    async with firefox(installed("firefox-esr")) as page:
        await sign_in("reviewer-1")
        await open_dialog(denied, "Deny")
        await page.type("//dialog[@open]//textarea", "Too old")
        await page.click(submit)
        assert "Too old" in (await denied.result()).text

        await open_dialog(edited, "Edit")
        await page.click("//dialog[@open]//option[.='wrong_item']")
        await page.click(submit)
        await page.shows("for order B-3001 (wrong item)")
        await page.click(submit)
        await page.shows("1 more that other people must decide")
        await sign_in("lead-2")
        await open_dialog(edited, "Approve")
        await page.click(submit)
        await page.shows("It went through")
    assert [str(receipt.amount_usd) for receipt in payments.receipts()] == ["310.50"]


@pytest.mark.own_server
@pytest.mark.usefixtures("encryption")
class TestBehindTls:
    @pytest.fixture
    async def address(self, console):
        make_certificate("console")
        Path("nginx.conf").write_text(NGINX.format(port=(port := free_port()), console=console.url))

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        with subprocess.Popen([installed("nginx"), "-p", Path.cwd(), "-c", "nginx.conf"]) as nginx:  # noqa: ASYNC220
            try:
                await eventually(listening)
                yield f"https://127.0.0.1:{port}"
            finally:
                nginx.terminate()

    async def test_sign_in_a_decision_the_stream_and_the_codec(self, desk, address, browser, tokens):
        run = await desk("Refund A-2088")
        await request_of(run)
        page = await browser.new_page(ignore_https_errors=True)
        await page.goto(f"{address}/runs/{run.id}")
        await page.get_by_label("Your token").fill(tokens["reviewer-1"])
        await press(page, "Sign in")
        await press(card_of(page, run), "Approve")
        assert [cookie["secure"] for cookie in await page.context.cookies()] == [True]
        await confirm(page)
        await expect(page.locator("#timeline")).to_contain_text("reviewer-1 approved it.")

        started = (await run.handle.fetch_history()).to_json_dict()["events"][0]
        sealed = started["workflowExecutionStartedEventAttributes"]["input"]
        opened = await page.evaluate(
            "b => fetch('/codec/decode', {method: 'POST', body: JSON.stringify(b)}).then(r => r.json())",
            sealed,
        )
        before, after = (base64.b64decode(each["payloads"][0]["data"]) for each in (sealed, opened))
        assert (b"A-2088" in before, b"A-2088" in after) == (False, True)
