"""An ordinary mistake gets a sentence that says what to do, and an exit code."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.invoking import cli
from tests.support.agents import scripted, unique

DESK = "toolbridge.desk.app"


@pytest.mark.parametrize(
    ("words", "code", "advice"),
    [
        (["show", "nothing"], 1, "There is no run 'nothing'"),
        (["cancel", "nothing"], 1, "There is no run"),
        (["export", "nothing"], 1, "There is no run"),
        (["approve", "nothing"], 1, "The inbox has no request"),
        (["deny", "r", "--run", "nothing"], 1, "There is no run"),
        (["approve", "r", "--args", "{'a': 1}"], 2, "--args"),
        (["run", "agent", " "], 1, "The prompt is empty"),
        (["run", "agent", "Go", "--id", ""], 1, "A run's ID is"),
        (["run", "agent", "Go", "-c", "customer"], 2, "NAME=TEXT"),
        (["list", "--state", "asleep"], 2, "--state"),
        (["costs", "--since", "May"], 2, "--since"),
        (["check", "missing.py"], 1, "There is no file missing.py"),
        (["check", "app:agent"], 1, "There is no module app:agent"),
        (["check", "json"], 1, "defines no Agent"),
        (["smoke", "--providers", "gemini"], 2, "not a model spec"),
        (["demo", "--model", "gpt"], 2, "not a model spec"),
        (["demo", "--model", "anthropic"], 1, "ANTHROPIC_API_KEY is not set"),
        (["init", f"{os.devnull}/app"], 1, "Not a directory"),
    ],
)
async def test_a_mistaken_argument(env, words, code, advice):
    done = await cli(*words, code=code)
    assert (advice in done.stderr, done.stdout) == (True, "")


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("import nowhere", "(shop.py, line 1): ModuleNotFoundError"),
        ("def (", "SyntaxError"),
        ("from toolbridge import tool\n@tool\ndef f(x):\n  'Do.'", "(shop.py, line 2): TypeError: Tool 'f'"),
    ],
)
async def test_a_fault_in_an_app_is_placed(env, source, advice):
    Path("shop.py").write_text(source)
    assert advice in (await cli("check", "shop.py", code=1)).stderr
    del sys.modules["shop"]


async def test_an_unreachable_server(env):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env.setenv("TEMPORAL_ADDRESS", address := f"127.0.0.1:{closed.getsockname()[1]}")
        for words in (["list"], ["run", "agent", "Go"], ["chat", "agent"], ["approvals"]):
            assert f"at {address}. Start it with `toolbridge dev`" in (await cli(*words, code=3)).stderr


@pytest.mark.slow
async def test_an_unknown_agent(serve):
    await serve(scripted(["Hi"]))
    for done in (await cli("run", "agnet", "Go", code=1), await cli("chat", "agnet", input="Hi\n", code=1)):
        assert done.output.count("No agent is named 'agnet'") == 1
        assert "serves: agent" in done.stderr


@pytest.mark.slow
async def test_a_queue_that_no_worker_polls_keeps_the_run(client, serve):
    done = await cli("run", "agent", "Go", "--id", id := unique(), code=3)
    assert "Start one with `toolbridge worker APP`" in done.stderr
    await serve(scripted(["Hi"]))
    assert (await client.run(id).result()).text == "Hi"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ({"DESK_MODEL": "google"}, "GEMINI_API_KEY is not set"),
        ({"TEMPORAL_NAMESPACE": "nowhere"}, "Namespace nowhere is not found"),
    ],
)
def test_a_worker_that_cannot_start(env, setting, advice):
    done = python("-m", "toolbridge", "worker", DESK, **setting)
    assert (done.returncode, done.stderr.count("\n"), advice in done.stderr) == (1, 1, True), done.stderr


def test_text_that_the_output_cannot_encode_is_escaped(env):
    done = python("-m", "toolbridge", "init", "caf\u00e9", PYTHONIOENCODING="ascii")
    assert (done.returncode, "caf\\xe9" in done.stdout) == (0, True)


@pytest.mark.parametrize("words", [["-c", "import toolbridge"], ["-m", "toolbridge", "--help"]])
def test_importing_and_help_load_no_sdk_and_touch_nothing(env, words):
    done = python("-X", "importtime", *words)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert (done.returncode, "toolbridge" in loaded, os.listdir()) == (0, True, [])
    assert not loaded & {"temporalio", "openai", "anthropic", "google", "fastapi"}


def python(*words, **setting):
    return subprocess.run([sys.executable, *words], env=os.environ | setting, capture_output=True, text=True)
