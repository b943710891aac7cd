"""`dev`, as a new user meets it."""

import signal
import socket
from pathlib import Path

import httpx2
import pytest

from tests.cli.invoking import cli
from tests.support.waiting import eventually, request_of
from toolbridge import connect


@pytest.mark.slow
async def test_dev_keeps_a_waiting_run_over_a_restart_and_its_link_signs_in(no_server, terminal):
    async def start(port):
        screen = terminal("dev", "--port", port, "--temporal-port", port)
        await screen.shows(r"shop \(scripted\) from app\.py")
        link = (await screen.shows(r"Console +(\S+)\n"))[1]
        return screen, link, await connect((await screen.shows(r"export TEMPORAL_ADDRESS=(\S+) "))[1])

    await cli("init")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        screen, _, client = await start(str(taken.getsockname()[1]))
    run = await client.start("shop", "Refund A-1")
    request = await request_of(run)
    second = terminal("dev")
    assert await second.exit_code() == 1
    assert "already running in this folder" in second.text
    screen.interrupt()
    assert (await screen.exit_code(), screen.children()) == (0, [])

    screen, link, client = await start("0")
    async with httpx2.AsyncClient(trust_env=False, follow_redirects=True, timeout=60) as browser:
        inbox = await browser.get(link)
        decision = {"workflow_id": run.id, "request_id": request.id, "action": "approve"}
        assert (await browser.post(inbox.url.join("/api/decisions"), json=decision)).is_success
    assert (await client.run(run.id).result()).calls[1].result == "Refunded 54.00 USD."
    screen.interrupt(signal.SIGTERM)
    assert (await screen.exit_code(), screen.children()) == (0, [])


SLOW_APP = """
import pathlib, time
from toolbridge import Agent, tool
from toolbridge.testing import ScriptedModel, call

@tool
def pay():
    "Pay."
    pathlib.Path("paying").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.02)
    return "paid"

model = ScriptedModel(lambda said: call("pay") if said[-1].text == "Pay." else {!r})
shop = Agent("shop", model, tools=[pay])
"""


@pytest.mark.slow
async def test_dev_survives_a_syntax_error_and_reloads_once_effects_have_drained(no_server, terminal):
    Path("app.py").write_text(SLOW_APP.format("old"))
    screen = terminal("dev", "--port", "0", "--temporal-port", "0")
    client = await connect((await screen.shows(r"export TEMPORAL_ADDRESS=(\S+) "))[1])

    Path("app.py").write_text("def broken(:")
    await screen.shows(r"SyntaxError[\s\S]*goes on as it was")
    assert (await (await client.start("shop", "Hello.")).result()).text == "old"

    run = await client.start("shop", "Pay.")
    await eventually(Path("paying").exists)
    Path("app.py").write_text(SLOW_APP.format("newer"))
    await screen.shows("Stopping, once the work in flight is done")
    Path("go").touch()
    result = await run.result()
    assert (result.text, [attempt.status for attempt in result.calls[0].attempts]) == ("newer", ["ok"])
    screen.interrupt()
    assert (await screen.exit_code(), screen.children()) == (0, [])
