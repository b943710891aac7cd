"""Looking at runs."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolbridge.cli.common import (
    AsJson,
    By,
    OfAgent,
    OfTool,
    RunId,
    Scan,
    Search,
    Since,
    Until,
    WithContext,
    filters,
    print_caveat,
    with_client,
)
from toolbridge.cli.output.terminal import print_json, say, table
from toolbridge.errors import Incomplete

if TYPE_CHECKING:
    from toolbridge.client.client import Client
    from toolbridge.records.events import Event
    from toolbridge.records.status import Status
    from toolbridge.records.usage import Spend

State = Literal["running", "waiting", "completed", "failed", "cancelled", "terminated"]
InState = Annotated[State | None, typer.Option(help="Only those in this state.")]
Ending = Annotated[str | None, typer.Option(help="Only those that ended so, such as max_cost or unanswered.")]
Limit = Annotated[int, typer.Option(min=1, metavar="N", help="At most this many.")]


def list_runs(
    search: Search = None,
    context: WithContext = None,
    agent: OfAgent = None,
    tool: OfTool = None,
    state: InState = None,
    ending: Ending = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 20,
    scan: Scan = 2000,
    as_json: AsJson = False,
) -> None:
    """List runs: open ones, then the most recently ended."""
    from toolbridge.presentation.endings import state_text
    from toolbridge.presentation.handoffs import holder_text
    from toolbridge.presentation.requests import wait_text
    from toolbridge.presentation.values import context_text
    from toolbridge.records.text import clip

    wanted = filters(context, since, until, search=search, agent=agent, tool=tool, state=state, ending=ending)
    runs = with_client(lambda client: client.runs(**wanted, limit=limit, scan=scan))
    if as_json:
        print_json(runs)
    elif runs:
        rows = [
            [
                r.id,
                holder_text(r),
                state_text(r),
                f"{r.started_at:%Y-%m-%d %H:%M}",
                clip(context_text(r.context or {}), 30),
                "unknown" if r.unreadable else _cost(r.spend) + " (partial)" * r.partial,
                "(cannot be read here)"
                if r.unreadable
                else "\n".join([clip(r.title, 60), *map(wait_text, r.waits)]),
            ]
            for r in runs
        ]
        table(["ID", "Agent", "State", "Started (UTC)", "Context", "Cost", "Request"], rows)
        if unreadable := {r.id: r.unreadable for r in runs if r.unreadable}:
            say(str(Incomplete(unreadable, runs)), stderr=True)
    else:
        say("No runs.")
    print_caveat(runs)


async def status_and_events(client: "Client", id: str) -> "tuple[Status, list[Event]]":
    run = client.run(id)
    return await run.status(), [event async for event in run.events(follow=False) if event.kind != "text"]


async def _page(client: "Client", id: str, before: int | None) -> "tuple[Status, list[Event]]":
    from toolbridge.client.availability import explained
    from toolbridge.client.reading.events import event_page
    from toolbridge.client.reading.status import status_of
    from toolbridge.client.reading.watch import snapshot

    with explained(client.temporal, id):
        seen = await snapshot(client.temporal, client.run(id).id)
        status, events = await status_of(seen), await event_page(seen, before)
        if stall := await seen.stall_in_tree():
            say(stall.text, stderr=True)
        return status, events


def show(
    id: RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Stay until the run ends.")] = False,
    whole: Annotated[
        bool | None,
        typer.Option("--all/--latest", help="All events, or the latest page. Default: all with --json."),
    ] = None,
    before: Annotated[
        int | None, typer.Option(min=1, metavar="SEQ", help="The page before this event.")
    ] = None,
    step: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Print what the model was given at this step.")
    ] = None,
    event: Annotated[
        int | None, typer.Option(min=0, metavar="SEQ", help="The same, for a request that gave no turn.")
    ] = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Print a run's events, the audit record of each call, and its cost."""
    from toolbridge.cli.output.show import print_model_request, print_run
    from toolbridge.client.exporting import events_of_children
    from toolbridge.client.reading.model_request import model_request_at

    from . import runs

    async def work(client: "Client") -> None:
        if step or event is not None:
            given = await model_request_at(client.temporal, client.run(id).id, step or 0, event)
            return (
                print_json(given.model_dump(mode="json", exclude={"more"}))
                if as_json
                else print_model_request(given)
            )
        if follow:
            return await runs.follow(client.run(id), by=by, as_json=as_json, whole=bool(whole))
        everything = not before and (as_json if whole is None else whole)
        status, events = await (status_and_events(client, id) if everything else _page(client, id, before))
        by_run = {status.id: events, **await events_of_children(client.run(id), events)}
        if as_json:
            calls = [each.call for each in events if each.call]
            shown = {
                run: [e.model_dump(mode="json", exclude_none=True) for e in told]
                for run, told in by_run.items()
            }
            own = shown.pop(status.id)
            return print_json(
                {**status.model_dump(mode="json"), "calls": calls, "events": own, "children": shown}
            )
        return print_run(status, by_run, client.link(id))

    with_client(work)


def costs(since: Since = None, until: Until = None, as_json: AsJson = False) -> None:
    """Total tokens and cost across runs, by day, agent and model."""
    from toolbridge.client.search.listing import readable_part
    from toolbridge.records.usage import Spend

    first, last = (day.date() if day else None for day in (since, until))
    rows, lack = with_client(lambda client: readable_part(client.costs(since=first, until=last)))
    total = sum((row.spend for row in rows), Spend())
    if as_json:
        shown = [{"day": r.day, "agent": r.agent, "model": r.model, **r.spend.model_dump()} for r in rows]
        print_json({"rows": shown, "total": total, "partial_runs": rows.partial_runs})
    else:
        table(
            ["Day", "Agent", "Model", "Turns", "In", "Cached", "Written", "Out", "Lost", "Cost"],
            [
                *([r.day, r.agent, r.model, *_spend_cells(r.spend)] for r in rows),
                ["Total", "", "", *_spend_cells(total)],
            ],
        )
        if rows.partial_runs:
            partial = f"Partial: {rows.partial_runs:,} running, terminated or reset may have spent more."
            say(f"{partial} `toolbridge show ID` has a run's latest figure.", stderr=True)
    if lack:
        raise lack


def _spend_cells(spend: "Spend") -> list[str]:
    counts = [spend.turns, *spend.usage.model_dump().values(), spend.lost_attempts]
    return [*(f"{count:,}" for count in counts), _cost(spend)]


def _cost(spend: "Spend") -> str:
    from toolbridge.records.usage import cost_text, dollars

    if spend.priced and spend.unpriced_turns:
        return f"{dollars(spend.priced)} + {spend.unpriced_turns} unpriced"
    return cost_text(spend)
