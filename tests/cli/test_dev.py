"""`dev`, as a new user meets it."""

import signal
import socket

import httpx2

from tests.cli.invoking import cli
from tests.support.waiting import request_of
from toolbridge import connect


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
