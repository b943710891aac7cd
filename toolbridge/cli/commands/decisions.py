"""The inbox, and deciding what is in it."""

import shlex
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolbridge.cli.common import (
    AsJson,
    By,
    Exit,
    OfAgent,
    OfTool,
    Search,
    Since,
    Until,
    WithContext,
    decider,
    filters,
    json_object,
    with_client,
)
from toolbridge.cli.output.terminal import interactive, print_json, say
from toolbridge.errors import DecisionRefused

if TYPE_CHECKING:
    from toolbridge.client.client import Client
    from toolbridge.client.run import Run
    from toolbridge.records.decisions import Request, Verdict
    from toolbridge.records.status import Backlog, FollowUp

RequestId = Annotated[str, typer.Argument(metavar="REQUEST", help="From `toolbridge approvals`.")]
OfRun = Annotated[
    str | None, typer.Option("--run", metavar="ID", help="The request's run. Default: found in the inbox.")
]


Wait = Annotated[bool, typer.Option("--wait", help="Stay until the call has its outcome, and print that.")]


def approvals(
    search: Search = None,
    context: WithContext = None,
    agent: OfAgent = None,
    tool: OfTool = None,
    kind: Annotated[Literal["approval", "in_doubt"] | None, typer.Option(help="Only of this kind.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="At most this many.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List what waits for a person: calls in doubt, then approvals by expiry."""
    from toolbridge.client.search.listing import readable_part

    wanted = filters(context, since, until, search=search, agent=agent, tool=tool, kind=kind)

    async def work(client: "Client") -> None:
        requests, lack = await readable_part(client.pending(**wanted, limit=limit + 1))
        if as_json:
            print_json(requests[:limit])
        elif requests or lack:
            await _print_requests(client, requests[:limit])
        else:
            say("Nothing is waiting.")
        if len(requests) > limit:
            say(f"These are the first {limit}; raise --limit for more.", stderr=True)
        if lack:
            raise lack

    with_client(work)


async def _print_requests(client: "Client", requests: "list[Request]") -> None:
    import asyncio

    from toolbridge.cli.output.lines import backlog_lines, print_line, request_lines
    from toolbridge.client.reading.status import backlog_of
    from toolbridge.client.reading.watch import snapshot

    async def backlog(request: "Request") -> "Backlog":
        async with at_once:
            return await backlog_of(await snapshot(client.temporal, request.workflow_id))

    at_once = asyncio.Semaphore(16)
    for request, unread in zip(requests, await asyncio.gather(*map(backlog, requests)), strict=True):
        say((request.id, "bold"), (f"  run {request.workflow_id}", "dim"))
        for line in [*request_lines(request), *backlog_lines(unread, request.id)]:
            print_line(line)


def approve(
    request: RequestId,
    run: OfRun = None,
    by: By = None,
    args: Annotated[str | None, typer.Option(metavar="JSON", help="All of the arguments, edited.")] = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Only show what --args would make of it.")
    ] = False,
    seen: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="From --preview: approve exactly that, or nothing.")
    ] = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Approve a request. In a terminal, an edit first shows its preview and asks."""
    from toolbridge.cli.output.prompts import confirmed, print_preview

    edited = None if args is None else json_object("--args", args)

    async def only_preview(client: "Client") -> None:
        if edited is None:
            raise typer.BadParameter("it goes with --args", param_hint="--preview")
        shown = await client.run(run or await _run_of(client, request)).preview(request, args=edited)
        if as_json:
            return print_json(shown)
        print_preview(shown)
        return say(
            f"Nothing has changed. To approve exactly this, put --seen {shown.seen} in place of --preview."
        )

    async def send(found: "Run") -> "Verdict":
        read = seen
        if edited is not None and not seen and interactive() and not as_json:
            read = await confirmed(await found.preview(request, args=edited), decider(by))
            if read is None:
                raise DecisionRefused("Nothing was changed.")
        return await found.approve(request, **decider(by), args=edited, seen=read)

    if preview:
        with_client(only_preview)
    else:
        _decide(request, run, wait, as_json, send)


def deny(
    request: RequestId,
    run: OfRun = None,
    by: By = None,
    reason: Annotated[str | None, typer.Option(help="The model reads this.")] = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Deny a request."""
    _decide(request, run, wait, as_json, lambda found: found.deny(request, **decider(by), reason=reason))


def resolve(
    request: RequestId,
    happened: Annotated[
        bool,
        typer.Option("--happened/--not-happened", help="If not, it runs again, unless its run is stopping."),
    ],
    run: OfRun = None,
    by: By = None,
    result: Annotated[str | None, typer.Option(help="What it gave, for the model to read.")] = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Say whether a call in doubt happened."""
    _decide(
        request,
        run,
        wait,
        as_json,
        lambda found: found.resolve(request, **decider(by), happened=happened, result=result),
    )


async def _run_of(client: "Client", request: str) -> str:
    from toolbridge.client.search.listing import readable_part

    requests, lack = await readable_part(client.pending())
    if owner := next((r.workflow_id for r in requests if r.id == request), None):
        return owner
    why = lack or "With --run ID, its run can say why."
    raise DecisionRefused(f"The inbox has no request {request!r}. {why}")


def _decide(
    request: str, run: str | None, wait: bool, as_json: bool, send: "Callable[[Run], Awaitable[Verdict]]"
) -> None:
    async def work(client: "Client") -> None:
        found = client.run(run or await _run_of(client, request))
        verdict = await send(found)
        if not as_json:
            say(verdict.message)
        outcome = await _outcome(found, verdict) if wait else None
        if as_json:
            print_json({**dict(verdict), "outcome": outcome} if outcome else verdict)
        elif outcome and outcome.message != verdict.message:
            say(outcome.message)
        if outcome and outcome.status != "done":
            raise typer.Exit(Exit.FAILED)
        if verdict.status == "unconfirmed" and not outcome:
            say(f"To learn what comes of it: toolbridge show --follow {shlex.quote(found.id)}", stderr=True)
            raise typer.Exit(Exit.UNCONFIRMED)

    try:
        with_client(work)
    except DecisionRefused as refusal:
        if as_json:
            print_json({"status": "refused", "message": str(refusal)})
        raise


async def _outcome(run: "Run", verdict: "Verdict") -> "FollowUp":
    import asyncio

    decision_id, pause = (verdict.decision and verdict.decision.id) or "", 0.2
    while True:
        outcome = await run.follow_up(decision_id)
        if outcome.status not in ("unconfirmed", "under_way"):
            return outcome
        await asyncio.sleep(pause := min(pause * 1.5, 15))
