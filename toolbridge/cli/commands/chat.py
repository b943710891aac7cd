"""Talking to an agent, a line at a time."""

import json
import logging
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolbridge.cli.common import (
    AgentName,
    AsJson,
    Context,
    Files,
    MaxCost,
    NewId,
    Starter,
    connect_as_chosen,
    known_name,
    parse_context,
)
from toolbridge.cli.output.terminal import interactive, say
from toolbridge.errors import NoSuchRun, RunFailed, ToolbridgeError

if TYPE_CHECKING:
    from toolbridge.cli.output.live import Narrator
    from toolbridge.client.chat import Chat
    from toolbridge.records.runs import Result


def chat(
    agent: AgentName,
    id: NewId = None,
    context: Context = None,
    by: Starter = None,
    max_cost: MaxCost = None,
    file: Files = None,
    interrupt: Annotated[
        bool, typer.Option("--interrupt", help="With --id: your first line stops what the agent is doing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Talk to an agent, a line at a time. /close ends the chat; Ctrl-D leaves it open.

    Each --file goes with your first line.
    """
    import asyncio

    from toolbridge.cli.output.live import Narrator
    from toolbridge.cli.output.prompts import offer
    from toolbridge.files.file import File
    from toolbridge.logs import forward_core_logs

    values, prompting = parse_context(context), interactive() and not as_json
    first_only: dict[str, Any] = {"interrupt": interrupt, "files": [File.from_path(p) for p in file or ()]}
    # A missing worker is already reported among the chat's lines, so it is not logged too.
    logging.getLogger("toolbridge").addHandler(logging.NullHandler())
    forward_core_logs()
    with asyncio.Runner() as loop:  # it rests while we wait for a line, so that Ctrl-C ends the wait
        talk = loop.run(connect_as_chosen()).chat(
            agent, id=id, context=values, by=known_name(by), max_cost=max_cost
        )
        narrator = Narrator(talk, offer(by, stderr=as_json), stderr=as_json)
        again = f"toolbridge chat {agent} --id {shlex.quote(talk.id)}"
        say((f"/close ends this chat. If you leave, come back with: {again}", "dim"), stderr=True)
        loop.run(_rejoin(talk, narrator, wait=not interrupt))
        for line in _lines(prompting):
            if line == "/close":
                return loop.run(talk.close())
            narrator.typed = line if prompting else None
            reply, first_only = loop.run(_exchange(talk, narrator, line, **first_only)), {}
            if as_json:
                print(json.dumps({"id": talk.id, **reply.model_dump(mode="json")}), flush=True)
    return None


def _lines(prompting: bool) -> Iterator[str]:
    if not prompting:
        yield from filter(None, map(str.strip, sys.stdin))
        return
    import readline  # noqa: F401 (gives `input` line editing and a history)

    with suppress(EOFError):
        while True:
            if line := input(f"{'you':>9}  ").strip():
                yield line
    print()


async def _rejoin(talk: "Chat", narrator: "Narrator", *, wait: bool) -> None:
    try:
        status = await talk.status()
    except NoSuchRun:
        return
    if status.closed_at or not status.chat:
        what = "is closed" if status.chat else "is not a chat"
        raise ToolbridgeError(f"{talk.id!r} {what}. Start a chat with another --id, or none.")
    await narrator.skip_to_latest_page()
    if wait:
        await narrator.until_answered()


async def _exchange(talk: "Chat", narrator: "Narrator", line: str, **options: Any) -> "Result":
    import asyncio

    from toolbridge.testing.racing import first_of

    message = await talk.post(line, **options)
    replying = asyncio.create_task(message.result())
    try:
        await first_of(asyncio.shield(replying), narrator.follow())
        reply = await replying
    except RunFailed as failure:
        if failure.record.stopped != "failed":
            raise
        reply = failure.record  # only the message failed, and the chat goes on
    finally:
        replying.cancel()
    await narrator.catch_up()
    return reply
