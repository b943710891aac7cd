"""A worker that waits to be killed at the worst moment: a tool has run, and Temporal does not know."""

import argparse
import asyncio
import dataclasses
import inspect
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from toolbridge.app import load_agents, load_env
from toolbridge.client.connecting import connect
from toolbridge.errors import ToolbridgeError
from toolbridge.providers.scripted import ScriptedModel
from toolbridge.tools.tool import AnyTool
from toolbridge.worker import serve


def _hold_after(tool: AnyTool, mark: Path) -> None:
    original = tool.declaration.fn

    async def run_then_hold(*args: Any, **kwargs: Any) -> None:
        result = await asyncio.to_thread(original, *args, **kwargs)
        if inspect.isawaitable(result):
            await result
        mark.touch()
        await asyncio.Event().wait()

    tool.declaration = dataclasses.replace(tool.declaration, fn=run_then_hold)


def _die_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # the parent holds the pipe's other end, and never writes
    os.kill(os.getpid(), signal.SIGKILL)


async def _main(options: argparse.Namespace) -> None:
    load_env()
    agents = load_agents(options.app)
    if options.script:
        for agent in agents:
            agent.models, agent.model_hook = (ScriptedModel.load(options.script),), None
    for tool in {tool for agent in agents for tool in agent.served_tools if tool.name == options.hold_after}:
        _hold_after(tool, options.marks / "holding")
    client = await connect()
    client.settings.trusted_keys = []  # the test decides, and has no key
    async with serve(client, agents):
        (options.marks / "serving").touch()
        await asyncio.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("app")
    parser.add_argument(
        "marks", type=Path, help="a folder in which to make the files `serving` and `holding`"
    )
    parser.add_argument("--hold-after", metavar="TOOL")
    parser.add_argument("--script", type=Path, help="played in place of every agent's model")
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        asyncio.run(_main(parser.parse_args()))
    except ToolbridgeError as error:
        sys.exit(str(error))
