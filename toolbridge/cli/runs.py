"""Starting, following and cancelling runs."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolbridge.errors import NoSuchRun, RunFailed, ToolbridgeError

from .common import (
    AsJson,
    By,
    Exit,
    RunId,
    ask,
    interactive,
    json_object,
    print_json,
    reviewer,
    say,
    with_client,
)

if TYPE_CHECKING:
    from toolbridge.client.chat import Chat
    from toolbridge.client.client import Client
    from toolbridge.client.run import Run

    from .narrator import Narrator

AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="The agent's name.")]
NewId = Annotated[str | None, typer.Option("--id", help="Using an ID again finds the same run.")]
Context = Annotated[
    list[str] | None,
    typer.Option("--context", "-c", metavar="NAME=TEXT", help="For tools, not the model. Or a JSON object."),
]


def _context(given: list[str] | None) -> dict[str, Any] | None:
    context: dict[str, Any] = {}
    for item in given or ():
        name, equals, value = item.partition("=")
        if item.lstrip().startswith("{"):
            context |= json_object("--context", item)
        elif name.strip() and equals:
            context[name.strip()] = value
        else:
            raise typer.BadParameter("write NAME=TEXT, such as customer=c-1", param_hint="--context")
    return context if given else None


def run(
    agent: AgentName,
    prompt: Annotated[str, typer.Argument(help="What the user says.")],
    id: NewId = None,
    context: Context = None,
    by: By = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the ID and do not wait.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start a run and show its steps. Leaving does not stop it."""
    values = _context(context)

    async def work(client: "Client") -> None:
        started = await client.start(agent, prompt, id=id, context=values)
        if detach:
            return print_json({"id": started.id}) if as_json else say(started.id)
        say((f"Run {started.id}  {client._link(started.id) or ''}", "dim"), stderr=True)
        return await follow(started, by=by, as_json=as_json)

    with_client(work)


async def follow(run: "Run", *, by: str | None, as_json: bool) -> None:
    from asyncio import CancelledError

    from .narrator import Narrator, offer, result_text

    try:
        await Narrator(run, offer(reviewer(by), stderr=as_json), stderr=as_json).follow()
        result = await run.result()
    except (KeyboardInterrupt, CancelledError):
        say(f"\nThe run goes on: toolbridge show --follow {shlex.quote(run.id)}", stderr=True)
        raise
    except RunFailed as failure:
        if as_json:
            print_json({"id": run.id, "error": failure.cause, **failure.record.model_dump(mode="json")})
        raise
    if as_json:
        print_json({"id": run.id, **result.model_dump(mode="json")})
    else:
        say((result_text(result), "dim"))
    if result.stopped != "done":
        raise typer.Exit(Exit.UNFINISHED)


def chat(
    agent: AgentName, id: NewId = None, context: Context = None, by: By = None, as_json: AsJson = False
) -> None:
    """Talk to an agent, a line at a time. /close ends the chat; Ctrl-D leaves it open."""
    from .narrator import Narrator, offer

    values = _context(context)

    async def work(client: "Client") -> None:
        talk = client.chat(agent, id=id, context=values)
        narrator = Narrator(talk, offer(reviewer(by), stderr=as_json), stderr=as_json, echo=not interactive())
        again = f"toolbridge chat {agent} --id {shlex.quote(talk.id)}"
        say((f"/close ends this chat. If you leave, come back with: {again}", "dim"), stderr=True)
        try:
            await narrator.follow(past=True)
        except NoSuchRun:
            narrator.position = 0
        while (line := ask(f"{'you':>9}  " if interactive() else "")) is not None:
            if line == "/close":
                return await talk.close()
            if line:
                await _exchange(talk, narrator, line, as_json)
        return None

    with_client(work)


async def _exchange(talk: "Chat", narrator: "Narrator", line: str, as_json: bool) -> None:
    import asyncio
    import json

    from .narrator import print_line

    message = await talk._post(line)
    replying = asyncio.create_task(talk.send(line, id=message.id))
    telling = asyncio.create_task(narrator.follow(until_answer=True))
    try:
        reply, _ = await asyncio.gather(replying, telling)
    finally:
        replying.cancel()
        telling.cancel()
    if as_json:
        print(json.dumps(reply.model_dump(mode="json")), flush=True)
    elif reply.stopped != "done":
        print_line(("stopped", "yellow", reply.stopped or ""))


def cancel(id: RunId) -> None:
    """Cancel a run. An effect in flight is waited for."""

    async def work(client: "Client") -> None:
        status = await client.run(id).status()
        if status.closed_at:
            raise ToolbridgeError(f"The run has already ended: it is {status.state}.")
        await client.run(id).cancel()
        doubtful = any(request.kind == "in_doubt" for request in status.requests)
        say("Cancelling. It stays open until its call in doubt is resolved." if doubtful else "Cancelling.")

    with_client(work)
