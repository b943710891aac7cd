"""The command in this process, where a real one would prove nothing more."""

import asyncio
import json

from typer.testing import CliRunner

from toolbridge.cli import app


async def cli(*words, code=0, input=None):
    """In a thread, so that a worker on the test's loop can serve it. A traceback fails the test."""
    done = await asyncio.to_thread(CliRunner().invoke, app, words, input=input, catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


async def cli_json(*words, code=0):
    return json.loads((await cli(*words, "--json", code=code)).stdout)
