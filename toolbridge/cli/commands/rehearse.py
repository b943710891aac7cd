"""Trying a changed agent on past runs."""

import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolbridge.cli.common import (
    App,
    AsJson,
    Exit,
    OfAgent,
    OfTool,
    Scan,
    Search,
    Since,
    Until,
    WithContext,
    chosen_tenant,
    filters,
    parse_context,
    print_caveat,
    with_client,
)
from toolbridge.cli.output.terminal import console, print_json, say, table
from toolbridge.errors import ToolbridgeError

from .reports import Ending, InState, Limit

if TYPE_CHECKING:
    from collections.abc import Mapping

    from toolbridge.agent import Agent
    from toolbridge.client.client import Client
    from toolbridge.client.run import Run
    from toolbridge.providers.scripted import Script
    from toolbridge.testing.comparing import Rehearsal
    from toolbridge.testing.rehearsing_many import Batch

_ORDER = ("different", "unknown", "same")


def rehearse(
    app: App,
    exports: Annotated[
        Path | None,
        typer.Argument(
            metavar="[EXPORTS]", help="A folder of exports, or one. Default: the runs that match."
        ),
    ] = None,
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
    use: Annotated[
        str | None,
        typer.Option(metavar="AGENT", help="The agent to try. Default: the one of each run's name."),
    ] = None,
    add_context: Annotated[
        list[str] | None, typer.Option(metavar="NAME=TEXT", help="For the names that a record leaves out.")
    ] = None,
    at_once: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="How many run together.")] = 4,
    max_cost: Annotated[str, typer.Option(metavar="USD", help="For all of them, or `none`.")] = "5",
    as_json: AsJson = False,
) -> None:
    """Put past runs' messages to APP's agents, and compare the effects that they ask for. No tool runs."""
    import asyncio

    from rich.progress import MofNCompleteColumn, Progress

    from toolbridge.agent import served_with
    from toolbridge.app import load_agents, load_env
    from toolbridge.logs import forward_core_logs
    from toolbridge.testing.rehearsing_many import Batch

    wanted = filters(context, since, until, search=search, agent=agent, tool=tool, state=state, ending=ending)
    if exports and any(value is not None for value in (*wanted.values(), chosen_tenant.get())):
        raise typer.BadParameter("the filters choose among runs, so give either them or a folder")
    cap, added = _cap(max_cost), parse_context(add_context)
    load_env()
    agents = {each.name: each for each in load_agents(app)}

    def named(name: str) -> "Agent":
        if name not in agents:
            raise ToolbridgeError(f"{app} has no agent {name!r}. Choose one with --use: {', '.join(agents)}.")
        return agents[name]

    chosen = named(use) if use else None

    def agents_for(script: "Script") -> "list[Agent]":
        """No others, since each must have its model's key."""
        needed = [chosen or named(script.agent)]
        for each in needed:  # it grows
            targets = (to for one in served_with([each]) for to in one.handoffs if isinstance(to, str))
            needed += [target for target in map(named, dict.fromkeys(targets)) if target not in needed]
        return needed

    async def work(runs: "Mapping[str, Run | Path]") -> Batch:
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(
            *columns, console=console(stderr=True), transient=True, disable=not sys.stderr.isatty()
        ) as bar:
            task = bar.add_task("Rehearsing", total=len(runs))
            batch = Batch(
                agents_for, at_once=at_once, max_cost=cap, context=added, on_done=lambda: bar.advance(task)
            )
            await batch.rehearse(runs)
        return batch

    async def on_runs(client: "Client") -> Batch:
        return await work(await _runs(client, wanted, limit, scan))

    forward_core_logs()
    _report(asyncio.run(work(_files(exports))) if exports else with_client(on_runs), as_json=as_json)


def _cap(written: str) -> Decimal | None:
    from toolbridge.agent import usd

    try:
        return None if written == "none" else usd(written)
    except ValueError:
        raise typer.BadParameter("write a positive amount of USD, or none", param_hint="--max-cost") from None


def _files(exports: Path) -> dict[str, Path]:
    if exports.is_file():
        return {exports.name: exports}
    if not (found := sorted(exports.rglob("*.json"))):
        raise ToolbridgeError(f"There are no .json files in {exports}. `toolbridge export` writes them.")
    return {str(path.relative_to(exports)): path for path in found}


async def _runs(client: "Client", wanted: dict[str, Any], limit: int, scan: int) -> "dict[str, Run]":
    """A sub-agent's run is rehearsed as a part of its parent's."""
    found = await client.runs(**wanted, limit=limit, scan=scan)
    print_caveat(found)
    listed = {run.id for run in found}
    if not (runs := {run.id: client.run(run.id) for run in found if run.parent not in listed}):
        raise ToolbridgeError("No runs match, so nothing was rehearsed.")
    return runs


def _report(batch: "Batch", *, as_json: bool) -> None:
    for name, why in batch.skipped.items():
        say(f"Skipped {name}. {why}", stderr=True)
    if not batch.results:
        raise ToolbridgeError("Nothing was rehearsed.")
    results = dict(sorted(batch.results.items(), key=lambda item: (_ORDER.index(item[1].verdict), item[0])))
    counts = Counter(result.verdict for result in results.values())
    if as_json:
        print_json([{"run": name, **result.model_dump(mode="json")} for name, result in results.items()])
    else:
        rows = [_row(name, result) for name, result in results.items()]
        table(["Run", "Verdict", "Cost was", "Cost now", "What changed"], rows)
        costs = [result.cost for result in results.values()]
        total = None if None in costs else sum(filter(None, costs), Decimal(0))
        say(", ".join(f"{counts[verdict]:,} {verdict}" for verdict in counts), f". Cost: {_dollars(total)}.")
    if counts.keys() != {"same"}:
        raise typer.Exit(Exit.FAILED if "different" in counts else Exit.UNFINISHED)


def _row(name: str, result: "Rehearsal") -> list[str]:
    from toolbridge.records.text import clip, compact_json

    lines = list(result.reasons)
    if result.text and result.text != result.was_text:
        answers = {"Answer was": result.was_text, "Answer now": result.text}
        lines += [f"{label}: {compact_json(clip(text, 160))}" for label, text in answers.items()]
    return [name, result.verdict, _dollars(result.was_cost), _dollars(result.cost), "\n".join(lines)]


def _dollars(cost: Decimal | None) -> str:
    from toolbridge.records.usage import dollars

    return "unknown" if cost is None else dollars(cost)
