"""No route tells a person anything of a tenant that is not theirs."""

import hashlib
import re

import httpx2
import pytest
from playwright.async_api import expect

from tests.support.agents import Till, by_order, unique
from tests.support.tickets import answer, clerk
from tests.support.waiting import eventually, request_of
from toolbridge import File
from toolbridge.console import serve_console
from toolbridge.console.app import ROUTERS
from toolbridge.records.tenants import tenant_of

pytestmark = pytest.mark.usefixtures("store")
SECRET = "zebra-7731"
FILE = File(SECRET.encode(), name="a.txt")
FILE_ADDRESS = f"/api/files/{hashlib.sha256(FILE.data).hexdigest()}"


@pytest.fixture
async def shop(client, serve):
    """A tenant with a payment, and a chat that has a file and waits for approval."""
    await serve(clerk(Till(key=by_order).tool, Till(name="gated", approval=True).tool))
    own = client.tenant(unique("north"))
    await answer(own, SECRET, customer=SECRET)
    chat = own.chat("agent", id="ticket-7", context={"customer": SECRET})
    await chat.post(f'{{"tool": "gated", "order": "{SECRET}", "cents": 1}}')
    request = await request_of(chat)
    await chat.post("See this.", files=[FILE])

    async def is_listed():
        return await own.pending() and await own.keys() and [record async for record in own.audit()]

    await eventually(is_listed)
    return own, request, (await own.keys())[0].key


def bodies_about(request, key):
    """For each route that takes one. A new route fails the walk until it is here."""
    run = {"workflow_id": request.workflow_id}
    asked = run | {"request_id": request.id}
    edit = asked | {"original": "{}", "changes": []}
    return {
        "/api/runs": {"agent": "agent", "prompt": "Go.", "id": request.workflow_id},
        "/start": {"agent": "agent", "prompt": "Go.", "id": request.workflow_id},
        "/api/messages": run | {"text": "Stop.", "interrupt": True},
        "/api/closures": run,
        "/api/takeovers": run,
        "/api/replies": run | {"text": "Hello."},
        "/api/releases": run,
        "/api/cancellations": run,
        "/api/previews": asked | {"args": {"order": "B", "cents": 2}},
        "/api/decisions": asked | {"action": "approve"},
        "/api/completions": run | {"call_id": request.call_id, "result": "Paid."},
        "/api/edits/preview": edit,
        "/api/edits": edit,
        "/api/forgettings": {"tool": "pay", "digest": key, "reason": "It bounced."},
        "/api/pauses": {"tool": "pay", "tenant": tenant_of(request.workflow_id), "reason": "Stop."},
        "/api/resumptions": {"tool": "pay", "tenant": tenant_of(request.workflow_id)},
        "/api/undos": run | {"call_id": request.call_id, "reason": "A mistake."},
        "/api/erasures": {"context": {"customer": SECRET}, "reason": "They asked.", "audit": True},
        "/codec/decode": {"payloads": []},
        "/codec/encode": {"payloads": []},
        "/sign-in": {},
        "/sign-out": {},
    }


async def walk(caller, request, key, methods=("GET", "POST"), **more):
    """Each route's answer, when it is asked about the request's run."""
    answers, bodies = {}, bodies_about(request, key)
    query = {"workflow_id": request.workflow_id, "request_id": request.id, "call_id": request.call_id, **more}
    query["call"] = request.call_id
    for route in (route for router in ROUTERS for route in router.routes):
        [method] = route.methods
        digest = key if route.path.startswith("/keys") else FILE_ADDRESS[-64:]
        path = route.path_format.format(id=request.workflow_id, step=1, tool="pay", digest=digest)
        asked = query | ({"tool": "pay", "key": SECRET} if path == "/api/keys" else {})
        body = {} if method == "GET" else {"data" if path == "/start" else "json": bodies[route.path]}
        if method in methods and not (path.startswith("/live/") and "POST" not in methods):
            answers[method, route.path] = await caller.request(method, path, params=asked, **body)
    return answers


@pytest.mark.slow
async def test_every_route_keeps_out_other_tenants_people(shop, reviewers, tokens, http):
    own, request, key = shop
    people = {"own": [own.home], "other": [unique()], "several": [unique(), unique()], "plain": []}
    for name, tenants in people.items():
        tokens[name] = reviewers.add(name, "reviewer", tenants=tenants)[1]
    before = (await own.run(request.workflow_id).handle.describe()).history_length

    # Its own reviewer goes first, so that every shared read has the tenant's data in it.
    told = {
        path
        for (_, path), got in (await walk(http("own"), request, key, ["GET"])).items()
        if SECRET in got.text
    }
    assert told >= {
        "/",
        "/runs",
        "/keys",
        "/audit",
        "/audit.csv",
        "/api/files/{digest}",
        "/api/runs/{id:path}",
    }
    assert f"{FILE_ADDRESS}?tenant={own.home}" in (await http("own").get("/runs/ticket-7")).text

    for name in ("other", "several", "plain"):
        real, absent = [
            await http(name).get(f"/api/runs/tenant:{own.home}:{id}") for id in ("ticket-7", "ticket-8")
        ]
        assert (real.status_code, real.text) == (404, re.sub("ticket-8", "ticket-7", absent.text))
        for more in ({}, {"tenant": own.home}):
            for route, got in (await walk(http(name), request, key, **more)).items():
                assert (got.status_code < 500, SECRET in got.text) == (True, False), (name, route, got.text)
    assert (await http("several").get("/api/costs")).json() == []
    assert (await http("other").get("/api/requests")).headers["Toolbridge-Total"] == "0"
    assert (await http("other").post("/codec/decode", json={"payloads": []})).status_code == 403
    assert (await own.run(request.workflow_id).handle.describe()).history_length == before
    assert ((await own.key("pay", SECRET)).state, await own.pauses()) == ("done", [])


async def test_the_proxy_and_the_file_say_which_tenants_a_person_reaches(shop, client, env, reviewers):
    own, request, _ = shop
    for name, value in {
        "PROXY": "127.0.0.1",
        "PROXY_HEADER": "X-User",
        "PROXY_TENANTS_HEADER": "X-Tenants",
    }.items():
        env.setenv(f"TOOLBRIDGE_CONSOLE_{name}", value)
    reviewers.add("operator", "viewer", all_tenants=True)
    async with (
        serve_console(client, port=0) as console,
        httpx2.AsyncClient(base_url=console.url, trust_env=False) as caller,
    ):
        for name, tenants, status in [
            ("new", [], 404),
            ("new", ["south"], 404),
            ("new", [f"south, {own.home}"], 200),
            ("new", [own.home, "south"], 401),
            ("new", ["a:b"], 401),
            ("operator", [], 200),
        ]:
            headers = [("X-User", name), *(("X-Tenants", each) for each in tenants)]
            for address in (f"/api/runs/{request.workflow_id}", f"{FILE_ADDRESS}?tenant={own.home}"):
                got = await caller.get(address, headers=headers)
                assert got.status_code == (400 if status == 404 and "?" in address else status), (
                    name,
                    tenants,
                )


@pytest.mark.slow
async def test_a_reviewer_sees_what_would_go_and_erases_it(shop, reviewers, tokens, visit, http):
    own, request, _ = shop
    tokens["lead"] = reviewers.add("lead", "reviewer", tenants=[own.home, "south"])[1]
    asked = {"context": {"customer": SECRET}, "reason": "They asked."}
    assert (await http("viewer-3").post("/api/erasures", json=asked)).status_code == 403
    assert "Say which tenant" in (await http("lead").post("/api/erasures", json=asked)).text
    page = await visit("lead", "/runs")
    await page.get_by_role("link", name="Erase a customer").click()
    await page.get_by_label("Tenant").fill(own.home)
    await page.get_by_label("Context").fill(f"customer={SECRET}")
    await page.get_by_role("button", name="Show what would go").click()
    await expect(page.locator("#plan")).to_contain_text("This would erase 2 runs, 1 file")
    assert (await own.run(request.workflow_id).status()).state == "waiting"
    await page.get_by_role("button", name="Erase", exact=True).click()
    await page.get_by_label("Reason").fill("They asked.")
    await page.get_by_role("button", name="Erase for good").click()
    await expect(page.locator("#notices")).to_contain_text("Erased 2 runs, 1 file")
    assert (await http("lead").get(FILE_ADDRESS, params={"tenant": own.home})).status_code == 404
