"""What `toolbridge init` writes."""

import asyncio
import sys
from pathlib import Path

import pytest

from tests.cli.invoking import cli


@pytest.mark.slow
async def test_the_starter_passes_its_own_tests_with_pytest_alone(env):
    env.delenv("TEMPORAL_ADDRESS")  # so that the kit's fixture starts a server
    await cli("init", "shop")
    command = [sys.executable, "-m", "pytest", "-p", "no:asyncio", "-W", "error"]
    process = await asyncio.create_subprocess_exec(*command, cwd="shop", stdout=asyncio.subprocess.PIPE)
    said = (await process.communicate())[0].decode()
    assert (process.returncode, "3 passed" in said) == (0, True), said


async def test_init_overwrites_nothing(env):
    Path(".gitignore").write_text("mine")
    Path("test_app.py").write_text("mine")
    assert "nothing was written" in (await cli("init", code=1)).stderr
    assert (Path("test_app.py").read_text(), Path("app.py").exists()) == ("mine", False)
    Path("test_app.py").unlink()
    await cli("init")
    assert Path(".gitignore").read_text() == "mine"
