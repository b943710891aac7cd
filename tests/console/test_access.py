"""Who gets in."""

import asyncio
import signal

import pytest

from toolbridge import ToolbridgeError
from toolbridge.console import serve_console

READS = ["/api/requests", "/api/runs", "/api/runs/r", "/api/events/r", "/api/costs", "/api/openapi.json"]
READS += ["/api/outcomes/r", "/api/keys", "/api/steps/1/r", "/api/handoffs"]
WRITES = ["/api/decisions", "/api/edits", "/api/runs", "/api/messages", "/api/closures", "/api/cancellations"]
WRITES += ["/api/previews", "/api/edits/preview", "/api/forgettings"]
WRITES += ["/api/takeovers", "/api/replies", "/api/releases"]


@pytest.mark.slow
async def test_a_stranger_gets_nothing_and_a_viewer_changes_nothing(http):
    stranger, viewer = http(), http("viewer-3")
    for path in READS:
        assert (await stranger.get(path)).status_code == 401
        assert (await stranger.get(path, headers={"Authorization": "Bearer tb_wrong"})).status_code == 401
    for path in [*WRITES, "/start", "/codec/encode"]:
        assert (await stranger.post(path, json={})).status_code == 401
        assert (await viewer.post(path, json={})).status_code == 403
    for path in ["/", "/runs", "/runs/r", "/live/r", "/costs", "/start", "/absent"]:
        assert (await stranger.get(path)).headers["location"].startswith("/sign-in")
    health = await stranger.get("/healthz", headers={"Host": "probe"})
    assert (health.status_code, health.content) == (200, b"")
    assert "default-src 'none'" in (await stranger.get("/sign-in")).headers["content-security-policy"]


async def test_a_session_ends_on_signing_out_and_on_revocation(http, tokens, reviewers):
    person = http()
    assert (await person.post("/sign-in", data={"token": "tb_wrong"})).status_code == 401
    assert (await person.get("/sign-in", params={"token": tokens["lead-2"]})).status_code == 401
    signed_in = await person.post("/sign-in", data={"token": f" {tokens['lead-2']}\n", "to": "/runs?page=2"})
    cookie = signed_in.headers["set-cookie"]
    assert signed_in.headers["location"] == "/runs?page=2"
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, tokens["lead-2"] in cookie) == (True, True, False)
    assert (await person.get("/api/requests")).status_code == 200
    await person.post("/sign-out")
    assert (await person.get("/api/requests", headers={"Cookie": cookie.split(";")[0]})).status_code == 401

    for elsewhere in ("//other.test", "/\\other.test", "/\t/other.test", "https://other.test"):
        onward = await person.post("/sign-in", data={"token": tokens["lead-2"], "to": elsewhere})
        assert onward.headers["location"] == "/"
    reviewers.revoke("lead-2")
    reviewers.add("lead-2", "reviewer")
    assert (await person.get("/api/requests")).status_code == 401
    assert (await http("lead-2").get("/api/requests")).status_code == 401


async def test_a_broken_reviewers_file_lets_nobody_in(client, http, reviewers):
    reviewers.path.write_text("{")
    assert (await http("lead-2").get("/api/requests")).status_code == 503
    with pytest.raises(ToolbridgeError, match="not a reviewers file"):
        await serve_console(client, port=0).__aenter__()


async def test_other_sites_and_other_hosts_are_refused(client, console, env, http):
    reviewer = http("reviewer-1")
    for headers, status in [
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": client.settings.ui_url}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "other.test"}, 400),
        ({"Host": "localhost.other.test"}, 400),
        ({"Origin": console.url}, 404),
        ({"Host": "localhost:8787", "Origin": "http://localhost:8787"}, 404),
    ]:
        response = await reviewer.post("/api/cancellations", json={"workflow_id": "absent"}, headers=headers)
        assert response.status_code == status, headers

    env.setenv("TOOLBRIDGE_CONSOLE_HOSTS", "one.test, Two.test")
    async with serve_console(client, port=0) as named:
        assert (await reviewer.get(f"{named.url}/api/requests", headers={"Host": "two.test"})).is_success


async def test_the_sign_in_link_works_for_its_own_process_which_keeps_its_signals(client, http):
    person, handler = http(), signal.getsignal(signal.SIGTERM)
    async with serve_console(client, port=0, dev_reviewer="developer") as first:
        assert "developer" in (await person.get(first.sign_in_url, follow_redirects=True)).text
        assert signal.getsignal(signal.SIGTERM) is handler
        port = int(first.url.rpartition(":")[2])
        with pytest.raises(ToolbridgeError, match=f"cannot listen on port {port}"):
            await serve_console(client, port=port).__aenter__()
    async with serve_console(client, port=0, dev_reviewer="developer") as second:
        stale = await person.get(first.sign_in_url.replace(first.url, second.url))
        assert (stale.status_code, "no longer works" in stale.text) == (401, True)


async def test_the_sign_on_header_counts_only_from_the_proxy(client, env, http):
    async def status(console, *names, **headers):
        sent = [*(("X-Forwarded-User", name) for name in names), *headers.items()]
        return (await caller.get(f"{console.url}/start", headers=sent)).status_code

    caller = http()
    env.setenv("TOOLBRIDGE_CONSOLE_PROXY_HEADER", "X-Forwarded-User")
    env.setenv("TOOLBRIDGE_CONSOLE_PROXY", "127.0.0.2")
    async with serve_console(client, port=0) as console:
        assert await status(console, "lead-2", **{"X-Forwarded-For": "127.0.0.2"}) == 303
    env.setenv("TOOLBRIDGE_CONSOLE_PROXY", "127.0.0.0/31")
    async with serve_console(client, port=0) as console:
        asked = [("LEAD-2",), ("unlisted-4",), ("lead-2", "unlisted-4"), ("lead-2, unlisted-4",), ("",)]
        assert await asyncio.gather(*(status(console, *names) for names in asked)) == [
            200,
            403,
            303,
            303,
            303,
        ]


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("PROXY_HEADER", "X-User", "set both"),
        ("PROXY", "127.0.0.1", "set both"),
        ("PROXY", "the-proxy", "TOOLBRIDGE_CONSOLE_PROXY: "),
        ("HOSTS", "https://one.test", "TOOLBRIDGE_CONSOLE_HOSTS: .* without scheme"),
    ],
)
async def test_a_faulty_setting_stops_the_start(client, env, name, value, fault):
    env.setenv(f"TOOLBRIDGE_CONSOLE_{name}", value)
    with pytest.raises(ToolbridgeError, match=fault):
        await serve_console(client, port=0).__aenter__()
