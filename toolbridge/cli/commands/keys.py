"""Looking at remembered keys."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolbridge.cli.common import (
    AsJson,
    By,
    OfTool,
    Scan,
    Search,
    print_caveat,
    reviewer,
    with_client,
    with_tenant_option,
)
from toolbridge.cli.output.terminal import print_json, say, table

if TYPE_CHECKING:
    from toolbridge.client.client import Client
    from toolbridge.records.keys import HeldKey

keys = typer.Typer(no_args_is_help=True, help="List remembered keys, see what holds one, or make it forget.")
ToolName = Annotated[str, typer.Argument(metavar="TOOL", help="The tool's name.")]
Key = Annotated[
    list[str], typer.Argument(metavar="KEY...", help="What its `key` returns; a tuple, part by part.")
]


@keys.command("list")
@with_tenant_option
def list_keys(
    search: Search = None,
    tool: OfTool = None,
    state: Annotated[Literal["claimed", "attempted", "done"] | None, typer.Option(help="Only these.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="At most this many.")] = 50,
    scan: Scan = 2000,
    as_json: AsJson = False,
) -> None:
    """List the keys that are held, the newest first."""
    found = with_client(
        lambda client: client.keys(search=search, tool=tool, state=state, limit=limit, scan=scan)
    )
    if as_json:
        print_json(found)
    elif found:
        _print_table(found)
    else:
        say("No keys match.")
    print_caveat(found)


@keys.command()
@with_tenant_option
def show(tool: ToolName, key: Key, as_json: AsJson = False) -> None:
    """Say whether the key is free and, if not, which run has it."""

    async def work(client: "Client") -> None:
        _print(held := await client.key(tool, tuple(key)), as_json)
        if (
            held.state == "free"
            and not as_json
            and (near := await client.keys(search=" ".join(key), limit=5))
        ):
            say("But these are held. Check the tool's name, and that you gave each part of the key.")
            _print_table(near)

    with_client(work)


@keys.command()
@with_tenant_option
def forget(
    tool: ToolName,
    key: Key,
    reason: Annotated[str, typer.Option(help="Why. It is recorded.")],
    by: By = None,
    held_by: Annotated[
        str | None, typer.Option(metavar="RUN", help="Only if this run still holds it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Free the key, so that its effect can happen again."""
    _print(
        with_client(
            lambda client: client.forget(tool, tuple(key), by=reviewer(by), reason=reason, held_by=held_by)
        ),
        as_json,
    )


def _print_table(found: "list[HeldKey]") -> None:
    rows = [
        [
            held.tool,
            held.state,
            held.holder.workflow_id if held.holder else "",
            f"{held.until:%Y-%m-%d}" if held.until else "",
            held.purpose.title if held.purpose else held.key,
        ]
        for held in found
    ]
    table(["Tool", "State", "Run", "Until (UTC)", "Taken for"], rows)


def _print(held: "HeldKey", as_json: bool) -> None:
    from toolbridge.presentation.requests import KEY_STATES

    if as_json:
        return print_json(held)
    say((held.state, "bold"), f"  {KEY_STATES[held.state]}")
    if call := held.attempt or held.owner:
        say(f"Run {call.workflow_id}, call {call.call_id}; kept until {held.until:%Y-%m-%d %H:%M} UTC.")
    if last := held.forgotten:
        say(f"{last.by} had it forgotten on {last.at:%Y-%m-%d %H:%M} UTC: {last.reason}")
    return None
