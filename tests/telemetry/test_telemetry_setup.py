import socket
import subprocess
import sys

import pytest

from toolbridge import ToolbridgeError
from toolbridge.settings import load_settings
from toolbridge.telemetry.metrics import with_prometheus


@pytest.mark.slow
def test_without_the_extras_all_else_runs_and_asking_names_the_install_command(env):
    code = """
import asyncio, sys
sys.modules["opentelemetry"] = sys.modules["mcp"] = None
from tests.support.agents import scripted
from toolbridge import ToolbridgeError, connect
from toolbridge.worker import serve

async def main():
    client = await connect()
    for client.settings.traces in ("off", "on"):
        try:
            async with serve(client, [scripted(["Done."])]):
                print((await (await client.start("agent", "Go.")).result()).text)
                import toolbridge.mcp
        except ToolbridgeError as error:
            print(str(error).rpartition(": ")[2])

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    hints = [f'pip install "toolbridge[{extra}]"' for extra in ("mcp", "telemetry")]
    assert done.stdout.splitlines() == ["Done.", *hints], done.stderr


async def test_a_metrics_address_that_cannot_be_used_is_named(client, env):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(ToolbridgeError, match=f"TOOLBRIDGE_METRICS_ADDRESS: cannot listen on {address}"):
            await with_prometheus(client.temporal, address)
    for mistyped in ("9464", "localhost:9464", "127.0.0.1:99999", "127.0.1:9464", "http://127.0.0.1:9464"):
        env.setenv("TOOLBRIDGE_METRICS_ADDRESS", mistyped)
        with pytest.raises(ToolbridgeError, match="TOOLBRIDGE_METRICS_ADDRESS"):
            load_settings()
