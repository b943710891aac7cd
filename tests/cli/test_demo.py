"""The demo, with its own server and real worker processes."""

import asyncio
import os
import re
import socket
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from tests.support.vendor import Call, Reply, Vendor, in_order

ONE_ROW = r"The payment store has 1 row\.\nRefund +Order +Amount *\nR-1 +A-2088 +54\.00 USD *\n\n"


@pytest.mark.slow
async def test_it_pays_once_with_or_without_a_terminal_and_leaves_nothing(no_server, terminal, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    no_server.setenv("TMPDIR", str(scratch))
    with socket.socket() as squatter:
        with suppress(OSError):  # then the UI's usual port is taken already
            squatter.bind(("127.0.0.1", 8233))
            squatter.listen()
        interrupted = terminal("demo")
        await interrupted.shows(r"Approve\?")
    assert len(interrupted.children()) == 2  # the server and a worker
    interrupted.interrupt()
    assert (await interrupted.exit_code(), interrupted.children()) == (130, [])

    # Together, since each waits out the dead worker's heartbeat.
    await asyncio.gather(on_a_terminal(terminal("demo")), with_no_terminal())
    assert (os.listdir(), os.listdir(scratch)) == (["scratch"], [])


async def on_a_terminal(screen):
    await screen.shows(r"(?s)The model is scripted.*Refund 54\.00 USD.*Approve\?")
    screen.type("y\n")
    killed = int((await screen.shows(r"(?s)approved it.*Process (\d+) got SIGKILL"))[1])
    await screen.shows(f"(?s)takes over.*stopped responding.*A-1042 is shipped.*{ONE_ROW}")
    link = (await screen.shows(r"Temporal UI  (\S+)\n.*Enter"))[1]
    assert screen.text.count("A-1042 is shipped") == 1
    assert killed not in [child.pid for child in screen.children()]
    async with httpx2.AsyncClient(trust_env=False) as browser:
        run = (await browser.get(link.replace("/namespaces/", "/api/v1/namespaces/"))).json()
    assert run["workflowExecutionInfo"]["status"] == "WORKFLOW_EXECUTION_STATUS_COMPLETED"
    screen.type("\n")
    assert (await screen.exit_code(), screen.children()) == (0, [])


async def with_no_terminal():
    command = [sys.executable, "-m", "toolbridge", "demo"]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    said = (await process.communicate())[0].decode()
    assert re.search(f"(?s)Approving automatically.*approved it.*SIGKILL.*{ONE_ROW}", said), said
    assert process.returncode == 0


@pytest.mark.slow
async def test_a_named_model_is_used_and_a_denial_pays_nothing(env, terminal):
    Path("prices.json").write_text('{"priced": {"input": 2.00, "output": 10.00}}')
    refund = Reply(calls=[Call("issue_refund", {"order_id": "A-2088", "reason": "damaged"})])
    with Vendor(in_order(refund, Reply("It was declined."))) as vendor:
        env.setenv("CHAT_BASE_URL", vendor.url("chat"))
        screen = terminal("demo", "--model", "chat:priced")
        await screen.shows(r"Approve\?")
        screen.type("n\n")
        assert await screen.exit_code() == 0
    assert "scripted" not in screen.text
    await screen.shows(r"(?s)It was declined.*200 tokens in, 20 out; cost \$0\.0006.*has 0 rows.*was denied")
