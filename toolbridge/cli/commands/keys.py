"""Looking at remembered keys."""

from typing import TYPE_CHECKING, Annotated

import typer

from toolbridge.cli.common import AsJson, By, reviewer, with_client
from toolbridge.cli.output.terminal import print_json, say

if TYPE_CHECKING:
    from toolbridge.records.keys import HeldKey

keys = typer.Typer(no_args_is_help=True, help="See what holds a remembered key, or make it forget.")
ToolName = Annotated[str, typer.Argument(metavar="TOOL", help="The tool's name.")]
Key = Annotated[
    list[str], typer.Argument(metavar="KEY...", help="What its `key` returns; a tuple, part by part.")
]


@keys.command()
def show(tool: ToolName, key: Key, as_json: AsJson = False) -> None:
    """Say whether the key is free and, if not, which run has it."""
    _print(with_client(lambda client: client.key(tool, tuple(key))), as_json)


@keys.command()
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
