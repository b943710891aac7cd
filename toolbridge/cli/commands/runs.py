"""Starting, following and cancelling runs."""

import shlex
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolbridge.cli.common import (
    AgentName,
    AsJson,
    By,
    Context,
    Exit,
    Files,
    MaxCost,
    NewId,
    RunId,
    Starter,
    decider,
    known_name,
    parse_context,
    with_client,
)
from toolbridge.cli.output.terminal import print_json, say
from toolbridge.errors import RunFailed, ToolbridgeError

if TYPE_CHECKING:
    from toolbridge.client.client import Client
    from toolbridge.client.run import Run


def run(
    agent: AgentName,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What the user says.")],
    id: NewId = None,
    context: Context = None,
    by: Starter = None,
    max_cost: MaxCost = None,
    file: Files = None,
    priority: Annotated[
        Literal["live", "batch"], typer.Option(help="A batch run yields to live ones.")
    ] = "live",
    detach: Annotated[bool, typer.Option("--detach", help="Print the ID and do not wait.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start a run and show its steps. Leaving does not stop it."""
    from toolbridge.files.file import File

    values, files = parse_context(context), [File.from_path(path) for path in file or ()]

    async def work(client: "Client") -> None:
        started = await client.start(
            agent,
            prompt,
            id=id,
            context=values,
            by=known_name(by),
            max_cost=max_cost,
            files=files,
            priority=priority,
        )
        if detach:
            return print_json({"id": started.id}) if as_json else say(started.id)
        say((f"Run {started.id}  {client.link(started.id) or ''}".rstrip(), "dim"), stderr=True)
        return await follow(started, by=by, as_json=as_json)

    with_client(work)


async def follow(run: "Run", *, by: str | None, as_json: bool, whole: bool = True) -> None:
    from asyncio import CancelledError

    from toolbridge.cli.output.live import Narrator
    from toolbridge.cli.output.prompts import offer
    from toolbridge.presentation.endings import result_text

    try:
        narrator = Narrator(run, offer(by, stderr=as_json), stderr=as_json)
        if not whole:
            await narrator.skip_to_latest_page()
        await narrator.follow()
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


def complete(
    id: RunId,
    call: Annotated[str, typer.Argument(metavar="CALL", help="The call's ID, from `toolbridge show`.")],
    result: Annotated[str | None, typer.Option(help="What came of it, for the model to read.")] = None,
    error: Annotated[str | None, typer.Option(help="Nothing happened, and this is why.")] = None,
    attempt: Annotated[int | None, typer.Option(help="The attempt that this is about.")] = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """End the wait of a call whose tool returned Pending."""
    verdict = with_client(
        lambda client: client.run(id).complete(
            call, result=result, error=error, attempt=attempt, by=known_name(by)
        )
    )
    print_json(verdict) if as_json else say(verdict.message)
    if verdict.status == "unconfirmed":
        raise typer.Exit(Exit.UNCONFIRMED)


def undo(
    id: RunId,
    call: Annotated[str, typer.Argument(metavar="CALL", help="The ID of the call or the saga.")],
    reason: Annotated[str, typer.Option(help="Why. It is recorded.")],
    by: By = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Stay until it has been undone, or left standing.")
    ] = False,
) -> None:
    """Take back a call or a whole saga, even of a run that has closed."""

    async def work(client: "Client") -> None:
        undoing = await client.run(id).undo(call, reason=reason, **decider(by))
        say(f"The run {undoing.id} is undoing it.")
        if wait:
            result = await undoing.result()
            say(result.text)
            if result.calls[0].is_error:
                raise typer.Exit(Exit.FAILED)

    with_client(work)


def cancel(
    id: RunId, by: By = None, reason: Annotated[str | None, typer.Option(help="Why. It is recorded.")] = None
) -> None:
    """Cancel a run. An effect in flight is waited for."""
    from toolbridge.client.availability import are_serving
    from toolbridge.client.reading.watch import snapshot

    async def work(client: "Client") -> None:
        status = await client.run(id).status()
        if status.closed_at:
            raise ToolbridgeError(f"The run has already ended: it is {status.state}.")
        await client.run(id).cancel(by=known_name(by), reason=reason)
        doubtful = any(request.kind == "in_doubt" for request in status.requests)
        say("Cancelling. It stays open until its call in doubt is resolved." if doubtful else "Cancelling.")
        if not await are_serving(
            client.temporal, (await snapshot(client.temporal, id)).description.task_queue
        ):
            say(f"No worker is up, so it waits for one: toolbridge show --follow {shlex.quote(id)}")

    with_client(work)
