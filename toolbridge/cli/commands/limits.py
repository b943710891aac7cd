"""`toolbridge limits`, `pause` and `resume`."""

from typing import TYPE_CHECKING, Annotated

import typer

from toolbridge.cli.common import AsJson, By, reviewer, with_client
from toolbridge.cli.output.terminal import print_json, say, table

if TYPE_CHECKING:
    from toolbridge.client.client import Client
    from toolbridge.records.pauses import Pause
    from toolbridge.records.quotas import QuotaUse

Tool = Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool.")]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent and its sub-agents.")]


def pause(
    reason: Annotated[str, typer.Option(help="Why. It is recorded.")],
    tool: Tool = None,
    agent: Agent = None,
    by: By = None,
) -> None:
    """Make calls wait: those of a tool, those of an agent, or every effect."""
    from toolbridge.presentation.quotas import pause_text

    say(
        pause_text(
            with_client(lambda client: client.pause(tool=tool, agent=agent, by=reviewer(by), reason=reason))
        )
    )


def resume(
    tool: Tool = None,
    agent: Agent = None,
    by: By = None,
    reason: Annotated[str, typer.Option(help="Why. It is recorded.")] = "",
) -> None:
    """Lift the pause that was made with the same --tool and --agent."""
    with_client(lambda client: client.resume(tool=tool, agent=agent, by=reviewer(by), reason=reason))
    say("Resumed.")


def limits(as_json: AsJson = False) -> None:
    """Show what is paused, and the use of each limit and budget."""
    from toolbridge.presentation.quotas import pause_text, use_text

    async def read(client: "Client") -> "tuple[list[Pause], list[QuotaUse]]":
        return await client.pauses(), await client.limits()

    pauses, uses = with_client(read)
    if as_json:
        return print_json({"pauses": pauses, "limits": uses})
    for each in pauses:
        say((pause_text(each), "yellow"))
    if not uses:
        return say("No limit or budget has been used in its window.")
    rows = [
        [use.kind, use.name, "(all)" if use.shared else use.tenant or "", use.per or "", use_text(use)]
        for use in uses
    ]
    return table(["Kind", "Name", "Tenant", "Per", "Used"], rows)
