"""Groups, signatures and the archive, as reviewers meet them."""

import csv
import html
import json
import re
from base64 import b64encode
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from playwright.async_api import expect

from tests.audit.archived import archived
from tests.cli.invoking import cli, cli_json
from tests.support.agents import Till, scripted
from tests.support.waiting import request_of
from toolbridge import Approval
from toolbridge.console import serve_console
from toolbridge.records.signatures import shown_as
from toolbridge.settings import load_settings
from toolbridge.testing import call

pytestmark = pytest.mark.usefixtures("store", "signing")
PAY = call("pay", order="A", cents=500)


def for_whom(args, ctx):
    return ctx.context["groups"]


@pytest.fixture
async def start(client, serve):
    await serve(scripted([PAY, "Done."], Till(approval=Approval(groups=for_whom, exclude_starter=True)).tool))

    async def waiting(groups, by="starter-0"):
        run = await client.start("agent", "Pay.", context={"groups": groups}, by=by)
        return run, await request_of(run)

    return waiting


def approval(request, **others):
    return {"workflow_id": request.workflow_id, "request_id": request.id, "action": "approve", **others}


@pytest.mark.slow
async def test_the_inbox_opens_on_what_i_can_decide_and_says_why_not_the_rest(start, visit, reviewers):
    reviewers.change("reviewer-1", groups=["finance"])
    run, _ = await start(["finance"])
    await start(["<i>legal</i>"])
    await start([], by="reviewer-1")
    page = await visit("reviewer-1")
    await expect(page.locator("#others")).to_contain_text("2 more that other people must decide")
    await expect(page.locator(".request .groups")).to_have_text(["For finance"])
    await page.get_by_role("link", name="Show all, and why").click()
    await expect(page.locator(".barred")).to_have_text(
        [
            "It takes someone in <i>legal</i>, and reviewer-1 is not.",
            "reviewer-1 started this run, so it takes someone else.",
        ]
    )
    await page.get_by_role("button", name="Approve", exact=True).click()
    await page.get_by_role("dialog").get_by_role("button", name="Approve", exact=True).click()
    [verdict] = (await run.result()).calls[0].decisions
    assert (verdict.decision.groups, verdict.decision.signature is not None) == (["finance"], True)
    await expect((await visit("viewer-3")).locator(".request")).to_have_count(2)


@pytest.mark.slow
async def test_groups_come_from_the_file_and_never_from_the_request(start, http):
    _, request = await start(["finance"])
    caller = http("reviewer-1")

    async def status(**others):
        headers = {"X-Groups": "finance"}
        return (
            await caller.post("/api/decisions", json=approval(request, **others), headers=headers)
        ).status_code

    assert [await status(), await status(groups=["finance"])] == [409, 422]
    assert (
        "is not"
        in (
            await cli("approve", request.id, "--run", request.workflow_id, "--by", "reviewer-1", code=1)
        ).stderr
    )
    await cli("reviewers", "change", "reviewer-1", "--group", "finance")
    assert await status() == 200
    _, request = await start(["finance"])
    await cli("approve", request.id, "--run", request.workflow_id, "--by", "Reviewer-1")


async def test_one_token_cannot_start_a_run_and_approve_it(client, start, http):
    new = {"agent": "agent", "prompt": "Pay.", "context": {"groups": []}}
    request = await request_of(
        client.run((await http("reviewer-1").post("/api/runs", json=new)).json()["id"])
    )
    answers = [
        await http(name).post("/api/decisions", json=approval(request)) for name in ("reviewer-1", "lead-2")
    ]
    assert [answer.status_code for answer in answers] == [409, 200]


async def test_groups_come_from_the_proxy_alone(client, env, start, http, tokens):
    _, request = await start(["finance"])
    env.setenv("TOOLBRIDGE_CONSOLE_PROXY_HEADER", "X-User")
    env.setenv("TOOLBRIDGE_CONSOLE_PROXY_GROUPS_HEADER", "X-Groups")

    async def status(proxy, *groups):
        env.setenv("TOOLBRIDGE_CONSOLE_PROXY", proxy)
        headers = [("X-User", "lead-2"), ("Authorization", f"Bearer {tokens['lead-2']}")]
        async with serve_console(client, port=0) as console:
            sent = headers + [("X-Groups", listed) for listed in groups]
            return (
                await http().post(f"{console.url}/api/decisions", json=approval(request), headers=sent)
            ).status_code

    assert await status("127.0.0.2", "finance") == await status("127.0.0.1") == 409
    assert await status("127.0.0.1", "finance", "support") == 401
    assert await status("127.0.0.1", "support, finance,") == 200


async def test_the_codec_vouches_for_no_false_group(http):
    decision = {"request_id": "r", "action": "approve", "by": "reviewer-1", "groups": ["finance"]}
    payload = {
        "metadata": {"encoding": b64encode(b"json/plain").decode()},
        "data": b64encode(json.dumps(decision).encode()).decode(),
    }
    answer = await http("reviewer-1").post("/codec/encode", json={"payloads": [payload]})
    assert (answer.status_code, "not in finance" in answer.text) == (403, True)


async def test_people_get_groups_and_an_address_from_the_command(env):
    await cli("reviewers", "add", "plain-1")
    [stored] = json.loads(Path(".toolbridge/reviewers.json").read_text())["reviewers"]
    assert set(stored) == {
        "name",
        "role",
        "token_sha256",
        "added_at",
        "groups",
        "email",
        "tenants",
        "all_tenants",
    }
    await cli(
        "reviewers",
        "add",
        "finance-2",
        "--group",
        "finance",
        "--group",
        " leads ",
        "--email",
        "two@shop.test",
    )
    for words, fault in [
        (["--email", "TWO@shop.test"], "same email"),
        (["--group", "a,b"], "comma"),
        (["--email", "x"], "one address"),
    ]:
        assert fault in (await cli("reviewers", "change", "plain-1", *words, code=1)).stderr
    assert [p["groups"] for p in await cli_json("reviewers", "list")] == [[], ["finance", "leads"]]
    await cli("reviewers", "change", "finance-2", "--no-groups")
    assert [(p["groups"], p["email"]) for p in await cli_json("reviewers", "list")] == [
        ([], None),
        ([], "two@shop.test"),
    ]


async def test_keygen_prints_lines_that_a_dotenv_file_takes(client, env):
    Path(".env").write_text((await cli("keygen")).stdout)
    env.delenv("TOOLBRIDGE_SIGNING_KEY")
    env.delenv("TOOLBRIDGE_TRUSTED_KEYS")
    settings = load_settings()
    pair = Ed25519PrivateKey.from_private_bytes(settings.signing_key.get_secret_value())
    assert [pair.public_key().public_bytes_raw()] == settings.trusted_keys != client.settings.trusted_keys


@pytest.mark.slow
async def test_the_audit_page_shows_a_signed_decision(client, start, visit, http):
    run, request = await start([], by="<b>starter</b>")
    await run.approve(request.id, by="lead-2")
    await archived(client, 1)
    page = await visit("viewer-3")
    await page.get_by_role("link", name="Audit").click()
    await expect(page.locator(".record .proof")).to_have_text(["Verified"])
    await expect(page.locator(".record")).to_contain_text("Started by <b>starter</b>")
    await expect(page.locator(".record summary")).to_have_text("lead-2 approved")

    sheet = (await http("viewer-3").get("/audit.csv")).content
    assert [row["proof"] for row in csv.DictReader(sheet.decode("utf-8-sig").splitlines())] == ["verified"]
    assert sheet == (await cli("audit", "--csv")).stdout_bytes
    listed = await http("viewer-3").get("/api/audit", params={"person": "lead-2"})
    assert [r["run"]["workflow_id"] for r in listed.json()] == [run.id]
    assert [(await http().get(path)).status_code for path in ("/api/audit", "/audit.csv")] == [401, 303]


async def test_only_what_the_page_showed_is_signed(start, http):
    run, request = await start([])
    page = html.unescape((await http("lead-2").get(f"/runs/{run.id}")).text)
    shown = re.search(r'"shown": "(\w+)"', page)[1]
    smaller = shown_as(request.model_copy(update={"args": {"order": "A", "cents": 5}}), request.context)
    answers = [
        await http("lead-2").post("/api/decisions", json=approval(request, shown=s)) for s in (smaller, shown)
    ]
    assert ([answer.status_code for answer in answers], "nothing was signed" in answers[0].text) == (
        [409, 200],
        True,
    )


async def test_a_reviewers_file_that_cannot_be_read_costs_a_command_only_its_groups(start, reviewers):
    run, request = await start([])
    reviewers.path.parent.mkdir(exist_ok=True)
    reviewers.path.write_text("{")
    assert "with no groups" in (await cli("approve", request.id, "--run", run.id, "--by", "lead-2")).stderr
