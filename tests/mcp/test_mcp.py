import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import psutil
import pytest

from tests.support.agents import scripted
from tests.support.waiting import eventually, request_of, story
from toolbridge import ToolbridgeError, ToolContext, ToolError
from toolbridge.mcp import mcp_tools
from toolbridge.temporal.devserver import _listening, free_port
from toolbridge.testing import call
from toolbridge.worker import serve as serve_agents

READ = {"effect": "read", "approval": False}


class Shop:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.command = [sys.executable, str(Path(__file__).with_name("shop_server.py")), str(folder)]
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.process = None

    def noted(self, name):
        path = self.folder / name
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    @property
    def paid(self):
        return [payment["order"] for payment in self.noted("payments")]

    def spawn(self):
        self.process = subprocess.Popen([*self.command, str(self.port)])

    async def listen(self):
        self.spawn()
        await eventually(lambda: _listening(self.port))

    def stop_listening(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    async def kill_child(self):
        pid = self.noted("starts")[-1]
        psutil.Process(pid).kill()
        await eventually(lambda: not psutil.pid_exists(pid))


@pytest.fixture
def shop(tmp_path):
    yield (made := Shop(tmp_path))
    made.stop_listening()


def refund(order):
    return call("refund", order=order, cents=5)


@pytest.mark.slow
async def test_a_servers_tools_take_the_path_of_any_tool(shop, store, client, env):
    env.setenv("OPENAI_API_KEY", "model-key")
    chosen = {"lookup": {**READ, "max_result_chars": 200}, "surroundings": READ, "refund": {"queue": "pay"}}
    tools = mcp_tools(shop.command, chosen, env={"SHOP_TOKEN": "given"}, max_result_chars=20_000)
    reads = [call("lookup", order=order) for order in ("A", "missing", "photo", "notes")]
    script = [[*reads, call("surroundings"), call("refund", order="A", cents="5")], refund("A"), "Done."]
    async with serve_agents(client, [scripted(script, *tools)]) as queues:
        run = await client.start("agent", "Go.")
        request = await request_of(run)
        assert {source.tool for source in request.untrusted} == {"lookup", "surroundings"}
        assert (request.args, shop.paid) == ({"order": "A", "cents": 5}, [])
        await run.approve(request.id, by="reviewer-1")
        long, missing, photo, notes, surroundings, invalid, paid = (await run.result()).calls

    assert long.result.startswith("A is delivered.")
    assert len(long.result) < 400
    assert (missing.outcome, len(missing.attempts)) == ("error", 1)
    assert "no such order" in missing.result
    assert (photo.result, photo.files[0].media_type) == ("A photo:\n[File: file.png]", "image/png")
    assert notes.result.strip() == "[File: order notes.txt]\nZoë paid."
    assert (invalid.outcome, paid.result, shop.paid) == ("invalid", "paid 5", ["A"])
    assert queues[1].endswith("-pay")
    seen = json.loads(surroundings.result)["env"]
    assert (seen["SHOP_TOKEN"], seen.get("OPENAI_API_KEY")) == ("given", None)
    # One process listed the tools and one served every call. Neither outlives the worker.
    assert [psutil.pid_exists(pid) for pid in shop.noted("starts")] == [False, False]


@pytest.mark.slow
async def test_hints_count_only_when_they_are_trusted(shop):
    await shop.listen()

    def policies(**options):
        return {
            t.name: (t.declaration.policy.effect, t.declaration.policy.gated)
            for t in mcp_tools(shop.url, **options)
        }

    assert policies() == dict.fromkeys(["lookup", "refund", "surroundings"], ("once", True))
    assert policies(tools=["lookup", "refund"], trust_hints=True, prefix="shop_") == {
        "shop_lookup": ("read", False),
        "shop_refund": ("once", True),
    }
    assert policies(tools={"lookup": {"effect": "once"}}, trust_hints=True) == {"lookup": ("once", True)}
    hinted, declared = (
        mcp_tools(shop.url, ["lookup"], trust_hints=True, **options)[0].declaration
        for options in ({}, {"untrusted": False, "sends": False})
    )
    assert [(each.untrusted, each.sends) for each in (hinted, declared)] == [(True, True), (False, False)]
    with pytest.raises(ToolbridgeError, match=r"no tool 'refnud'\. It has: lookup, refund"):
        mcp_tools(shop.url, ["refnud"])

    [surroundings] = mcp_tools(shop.url, ["surroundings"], prefix="shop_", headers={"X-Token": "given"})
    assert (
        json.loads(await surroundings({}, ToolContext(idempotency_key="k")))["headers"]["x-token"] == "given"
    )


@pytest.mark.slow
async def test_an_error_from_an_effect_is_in_doubt_unless_the_app_knows_it(shop, launch):
    await shop.listen()
    tools = mcp_tools(
        shop.url, ["refund"], approval=False, untrusted=False, refused=lambda _, text: "no such order" in text
    )
    run = await launch(scripted([refund("missing"), refund("unreceipted"), "Done."], *tools))
    doubt = await request_of(run, "in_doubt")
    assert "The receipt could not be printed" in doubt.doubt
    await run.resolve(doubt.id, by="reviewer-1", happened=True)
    assert [c.outcome for c in (await run.result()).calls] == ["error", "ok"]
    assert shop.paid == ["unreceipted"]


@pytest.mark.slow
async def test_an_idempotent_tool_is_sent_the_same_key_again(shop, launch):
    await shop.listen()
    options = {"effect": "idempotent", "attempts": 2, "timeout": timedelta(seconds=20)}
    tools = mcp_tools(shop.url, ["refund"], approval=False, **options)
    await request_of(await launch(scripted([refund("unreceipted")], *tools)), "in_doubt")
    first, second = shop.noted("payments")
    assert first["key"] == second["key"] != ""


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_death_puts_in_doubt_only_the_call_that_it_took(shop, launch, transport):
    async def die():
        if transport == "stdio":
            return await shop.kill_child()
        shop.stop_listening()
        return await shop.listen()

    if transport == "http":
        await shop.listen()
    tools = mcp_tools(shop.url if transport == "http" else shop.command, ["refund"])
    run = await launch(scripted([refund("endless"), refund("B"), refund("C"), "Done."], *tools))
    await run.approve((first := await request_of(run)).id, by="reviewer-1")
    await eventually(lambda: shop.paid)
    await die()
    await run.resolve((await request_of(run, "in_doubt")).id, by="reviewer-1", happened=True)
    await run.approve((second := await request_of(run, but=[first])).id, by="reviewer-1")
    third = await request_of(run, but=[first, second])
    await die()  # while idle
    await run.approve(third.id, by="reviewer-1")

    calls = (await run.result()).calls
    assert [[attempt.status for attempt in c.attempts] for c in calls] == [["unknown"], ["ok"], ["ok"]]
    assert shop.paid == ["endless", "B", "C"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["gone", "frozen"])
async def test_a_server_that_cannot_be_reached_did_nothing(shop, launch, how):
    await shop.listen()
    tools = mcp_tools(shop.url, ["refund"], approval=False, timeout=timedelta(seconds=2))
    shop.stop_listening() if how == "gone" else psutil.Process(shop.process.pid).suspend()
    [unsent] = (await (await launch(scripted([refund("A"), "Done."], *tools))).result()).calls
    assert (unsent.outcome, unsent.requests, shop.paid) == ("error", [], [])
    assert unsent.result.startswith(f"Not run. The MCP server 127.0.0.1:{shop.port} could not be reached")


@pytest.mark.slow
async def test_an_http_status_says_whether_the_call_ran_and_whether_to_try_again(shop, launch):
    await shop.listen()
    tools = mcp_tools(
        shop.url, {"lookup": READ | {"attempts": 2}, "refund": {"approval": False}}, untrusted=False
    )
    reads = [call("lookup", order=f"http-{status}") for status in (403, 429, 503)]
    run = await launch(scripted([reads, refund("http-401"), refund("http-403"), refund("http-502")], *tools))
    assert "HTTP 502 Bad Gateway: Not now." in (await request_of(run, "in_doubt")).doubt
    calls = sorted((event.call for event in await story(run) if event.call), key=lambda c: c.id)
    assert [(c.outcome, len(c.attempts)) for c in calls] == [("error", n) for n in (1, 2, 2, 1, 1)]
    assert calls[3].result.startswith("Not run. The MCP server")
    assert "HTTP 401 Unauthorized" in calls[3].result
    assert sorted(shop.noted("turned_away")) == [401, 403, 403, 429, 429, 502, 503, 503]

    (shop.folder / "expired").touch()
    with pytest.raises(ToolError, match=r"Not run.*credentials.*HTTP 401"):
        await tools[0]({"order": "A"}, ToolContext(idempotency_key="k"))
    with pytest.raises(ToolbridgeError, match=r"credentials.*HTTP 401"):
        mcp_tools(shop.url)


def test_a_server_that_does_not_start_is_named_without_its_secrets(shop):
    for address in (
        [str(shop.folder / "absent"), "secret"],
        [sys.executable, "-c", "'secret'"],
        f"{shop.url}?secret",
    ):
        with pytest.raises(ToolbridgeError, match="could not be reached") as failed:
            mcp_tools(address)
        assert "secret" not in str(failed.value)


@pytest.mark.parametrize(
    ("address", "options", "message"),
    [
        ("python server.py", {}, "a command as a list"),
        ([], {}, "is empty"),
        (["server"], {"headers": {}}, "a command takes env"),
        ("http://127.0.0.1", {"env": {}}, "a URL takes headers"),
        (["server"], {"tools": "refund"}, "a list of names"),
        (["server"], {"refused": True}, "must be a function"),
    ],
)
def test_mistakes_are_named_before_anything_starts(address, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mcp_tools(address, **options)


@pytest.mark.slow
async def test_structured_content_and_unusual_schemas(shop, launch, caplog):
    tools = mcp_tools(shop.command, env={"SHOP_ODDITIES": "1"}, **READ)
    assert {"count", "names", "broken"} & {tool.name for tool in tools} == {"count", "names"}
    assert "'broken' of the MCP server" in caplog.text
    script = [[call("count", name="\xe9crou"), call("names"), call("count", name="4")], "Done."]
    counted, listed, invalid = (await (await launch(scripted(script, *tools))).result()).calls
    assert (counted.result, listed.result) == ('Counted.\n{"\xe9crou":3}', "bolt\nnut")
    assert invalid.outcome == "invalid"
