"""`toolbridge erase`."""

from typing import TYPE_CHECKING, Annotated

import typer

from toolbridge.cli.common import AsJson, By, Exit, WithContext, parse_context, reviewer, with_client
from toolbridge.cli.output.terminal import print_json, say

if TYPE_CHECKING:
    from toolbridge.records.erasure import Erasure


def erase(
    reason: Annotated[str, typer.Option(help="Why. It is recorded, so leave the customer's name out.")],
    context: WithContext = None,
    audit: Annotated[bool, typer.Option("--audit", help="Strip their archived calls too.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Erase a customer's runs and files, and what is kept with their keys. It cannot be undone."""
    values, name = parse_context(context) or {}, reviewer(by)

    def run(*, dry_run: bool) -> "Erasure":
        return with_client(
            lambda client: client.erase(context=values, by=name, reason=reason, audit=audit, dry_run=dry_run)
        )

    if not (yes or dry_run):
        _print(run(dry_run=True), stderr=True)
        typer.confirm("Erase it for good?", abort=True, err=True)
    erasure = run(dry_run=dry_run)
    if as_json:
        print_json(erasure)
    else:
        _print(erasure, stderr=False)
    if erasure.kept and not dry_run:
        raise typer.Exit(Exit.FAILED)


def _print(erasure: "Erasure", *, stderr: bool) -> None:
    from toolbridge.presentation.erasure import erasure_text, kept_lines

    for id in erasure.runs:
        say(f"  {id}", stderr=stderr)
    say(erasure_text(erasure), stderr=stderr)
    for line in kept_lines(erasure):
        say((line, "yellow"), stderr=stderr)
