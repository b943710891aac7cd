"""Looking at runs."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolbridge.errors import Incomplete

from .common import AsJson, By, RunId, print_json, say, table, with_client

if TYPE_CHECKING:
    from toolbridge.client.client import Client
    from toolbridge.records.events import Event
    from toolbridge.records.runs import Status
    from toolbridge.records.usage import Spend

State = Literal["running", "waiting", "completed", "failed", "cancelled", "terminated"]


def list_runs(
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    state: Annotated[State | None, typer.Option(help="Only those in this state.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="At most this many.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List runs: open ones, then the most recently ended."""
    from toolbridge.records.text import clip

    runs = with_client(lambda client: client.runs(agent=agent, state=state, limit=limit))
    if as_json:
        print_json(runs)
    elif runs:
        rows = [
            [
                r.id,
                r.agent,
                r.stopped or r.state,
                f"{r.started_at:%m-%d %H:%M}",
                "unknown" if r.unreadable else _cost(r.spend),
                "(cannot be read here)" if r.unreadable else clip(r.title, 60),
            ]
            for r in runs
        ]
        table(["ID", "Agent", "State", "Started (UTC)", "Cost", "Request"], rows)
        if unreadable := {r.id: r.unreadable for r in runs if r.unreadable}:
            say(str(Incomplete(unreadable, runs)), stderr=True)
    else:
        say("No runs.")


async def story(client: "Client", id: str) -> "tuple[Status, list[Event]]":
    run = client.run(id)
    return await run.status(), [event async for event in run.events(follow=False) if event.kind != "text"]


def show(
    id: RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Stay until the run ends.")] = False,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Print a run's story, the audit record of each call, and its cost."""
    from . import runs
    from .audit import print_run

    async def work(client: "Client") -> None:
        if follow:
            return await runs.follow(client.run(id), by=by, as_json=as_json)
        status, events = await story(client, id)
        if as_json:
            calls = [event.call for event in events if event.call]
            shown = [event.model_dump(mode="json", exclude_none=True) for event in events]
            return print_json({**status.model_dump(mode="json"), "calls": calls, "events": shown})
        return print_run(status, events, client.link(id))

    with_client(work)


def costs(
    since: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="From this UTC day.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Total tokens and cost across runs, by day, agent and model."""
    from toolbridge.client.listing import readable_part
    from toolbridge.records.usage import Spend

    first = since.date() if since else None
    rows, lack = with_client(lambda client: readable_part(client.costs(since=first)))
    total = sum((row.spend for row in rows), Spend())
    if as_json:
        shown = [{"day": r.day, "agent": r.agent, "model": r.model, **r.spend.model_dump()} for r in rows]
        print_json({"rows": shown, "total": total})
    else:
        table(
            ["Day", "Agent", "Model", "Turns", "In", "Cached", "Written", "Out", "Lost", "Cost"],
            [
                *([r.day, r.agent, r.model, *_spend_cells(r.spend)] for r in rows),
                ["Total", "", "", *_spend_cells(total)],
            ],
        )
    if lack:
        raise lack


def _spend_cells(spend: "Spend") -> list[str]:
    counts = [spend.turns, *spend.usage.model_dump().values(), spend.lost_attempts]
    return [*(f"{count:,}" for count in counts), _cost(spend)]


def _cost(spend: "Spend") -> str:
    from toolbridge.records.usage import dollars

    if spend.priced and spend.unpriced_turns:
        return f"{dollars(spend.priced)} + {spend.unpriced_turns} unpriced"
    return dollars(spend.cost)
