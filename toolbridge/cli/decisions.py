"""The inbox, and deciding what is in it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from toolbridge.errors import DecisionRefused

from .common import AsJson, By, Exit, json_object, print_json, reviewer, say, with_client

if TYPE_CHECKING:
    from toolbridge.client.client import Client
    from toolbridge.client.run import Run
    from toolbridge.records.decisions import Verdict

RequestId = Annotated[str, typer.Argument(metavar="REQUEST", help="From `toolbridge approvals`.")]
OfRun = Annotated[
    str | None, typer.Option("--run", metavar="ID", help="The request's run. Default: found in the inbox.")
]


def approvals(
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="At most this many.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List what waits for a person: calls in doubt, then approvals by expiry."""
    from toolbridge.client.listing import readable_part

    from .lines import print_line, request_lines

    requests, lack = with_client(lambda client: readable_part(client.pending(limit=limit + 1)))
    if as_json:
        print_json(requests[:limit])
    else:
        for request in requests[:limit]:
            expiry = f"  expires {request.expires_at:%Y-%m-%d %H:%M} UTC" if request.expires_at else ""
            votes = f"  votes: {', '.join(request.votes)}" if request.votes else ""
            say((request.id, "bold"), (f"  run {request.workflow_id}{expiry}{votes}", "dim"))
            for line in request_lines(request):
                print_line(line)
        if not (requests or lack):
            say("Nothing is waiting.")
    if len(requests) > limit:
        say(f"These are the first {limit}; raise --limit for more.", stderr=True)
    if lack:
        raise lack


def approve(
    request: RequestId,
    run: OfRun = None,
    by: By = None,
    args: Annotated[str | None, typer.Option(metavar="JSON", help="All of the arguments, edited.")] = None,
    as_json: AsJson = False,
) -> None:
    """Approve a request."""
    edited = None if args is None else json_object("--args", args)
    _decide(request, run, as_json, lambda found: found.approve(request, by=reviewer(by), args=edited))


def deny(
    request: RequestId,
    run: OfRun = None,
    by: By = None,
    reason: Annotated[str | None, typer.Option(help="The model reads this.")] = None,
    as_json: AsJson = False,
) -> None:
    """Deny a request."""
    _decide(request, run, as_json, lambda found: found.deny(request, by=reviewer(by), reason=reason))


def resolve(
    request: RequestId,
    happened: Annotated[bool, typer.Option("--happened/--not-happened", help="If not, it runs again.")],
    run: OfRun = None,
    by: By = None,
    result: Annotated[str | None, typer.Option(help="What it gave, for the model to read.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether a call in doubt happened."""
    _decide(
        request,
        run,
        as_json,
        lambda found: found.resolve(request, by=reviewer(by), happened=happened, result=result),
    )


async def _run_of(client: "Client", request: str) -> str:
    from toolbridge.client.listing import readable_part

    requests, lack = await readable_part(client.pending())
    if owner := next((r.workflow_id for r in requests if r.id == request), None):
        return owner
    why = lack or "With --run ID, its run can say why."
    raise DecisionRefused(f"The inbox has no request {request!r}. {why}")


def _decide(
    request: str, run: str | None, as_json: bool, send: "Callable[[Run], Awaitable[Verdict]]"
) -> None:
    async def work(client: "Client") -> "Verdict":
        return await send(client.run(run or await _run_of(client, request)))

    try:
        verdict = with_client(work)
    except DecisionRefused as refusal:
        if as_json:
            print_json({"status": "refused", "message": str(refusal)})
        raise
    if as_json:
        print_json(verdict)
    else:
        say(verdict.message)
    if verdict.status == "unconfirmed":
        raise typer.Exit(Exit.UNCONFIRMED)
