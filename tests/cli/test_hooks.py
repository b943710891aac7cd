"""Hooks and guards on the command line."""

from pathlib import Path

import pytest

from tests.cli.invoking import cli, cli_json
from tests.support.agents import echo, scripted, unique
from toolbridge import Blocked, Guard
from toolbridge.testing import call


async def test_show_step_prints_what_the_model_was_given_and_show_who_started(serve):
    script = [call("echo", text="ping"), "Done."]
    await serve(scripted(script, echo, instructions=lambda ctx: f"Help {ctx.started_by}.\x1b[2J"))
    await cli("run", "agent", "Try it", "--id", id := unique(), "--by", "clerk-1", "--max-cost", "2")
    shown = (await cli("show", id, "--step", "2")).stdout
    assert [line[:9].strip() for line in shown.splitlines()] == [
        "system",
        "tool",
        "",
        "user",
        "call",
        "result",
    ]
    assert ("Help clerk-1." in shown, "\x1b" in shown) == (True, False)
    assert "by clerk-1;" in (await cli("show", id)).stdout
    assert "no step 3" in (await cli("show", id, "--step", "3", code=1)).stderr
    assert "max_cost" in (await cli("run", "agent", "Hi", "--max-cost", "much", code=1)).stderr


@pytest.mark.slow
async def test_a_chat_tells_of_a_blocked_and_of_a_failed_message_and_goes_on(serve):
    def screen(text, ctx):
        if text == "rude":
            raise Blocked("Please be kind.")
        return {"fine": text}[text]

    await serve(scripted(["Hello."], guard=Guard(message=screen)))
    said = (await cli("chat", "agent", input="rude\nodd\nfine\n")).stdout.splitlines()
    told = [line.strip() for line in said if not line.strip().startswith("user")]
    assert (told[0], told[1].split()[0], told[-1]) == ("blocked  Please be kind.", "failed", "agent  Hello.")


async def test_check_calls_no_hook_and_says_what_it_cannot_know(env):
    Path("hooked.py").write_text(
        "from toolbridge import Agent\n"
        "hooked = Agent('hooked', lambda ctx: 1 / 0, lambda ctx: 1 / 0)\n"
        "plain = Agent('plain', 'openai')\n"
    )
    hooked, plain = await cli_json("check", "hooked.py")
    assert ([what.split("`")[1] for what in hooked["unknown"]], plain["unknown"]) == (
        ["model", "instructions"],
        [],
    )
