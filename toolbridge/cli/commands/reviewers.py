"""`toolbridge reviewers`: who may sign in."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolbridge.cli.common import AsJson, with_client
from toolbridge.cli.output.terminal import print_json, say, table
from toolbridge.errors import ToolbridgeError

if TYPE_CHECKING:
    from toolbridge.client.client import Client
    from toolbridge.reviewers.accounts import Entry, Reviewers

reviewers = typer.Typer(help="Manage who may sign in to the console.", no_args_is_help=True)

PersonName = Annotated[
    str, typer.Argument(metavar="NAME", help="The name that decisions are recorded under.")
]
InGroups = Annotated[
    list[str] | None, typer.Option("--group", metavar="NAME", help="A group that they are in. Repeatable.")
]
Email = Annotated[str | None, typer.Option(metavar="ADDRESS", help="What Slack knows them by.")]
InTenants = Annotated[
    list[str] | None, typer.Option("--tenant", metavar="NAME", help="A tenant that they reach. Repeatable.")
]
AllTenants = Annotated[bool, typer.Option("--all-tenants", help="They reach every run.")]
_SHOWN = {"name", "role", "groups", "tenants", "all_tenants", "email", "added_at"}


@reviewers.command("add")
def add(
    name: PersonName,
    role: Annotated[
        Literal["viewer", "reviewer", "webhook"],
        typer.Option(help="A viewer sees everything and changes nothing. A webhook only completes calls."),
    ] = "reviewer",
    group: InGroups = None,
    email: Email = None,
    tenant: InTenants = None,
    all_tenants: AllTenants = False,
    as_json: AsJson = False,
) -> None:
    """Add a person and print their token, which is shown only this once."""
    entry, token = _file().add(name, role, group or (), email, **_reach(tenant, all_tenants))
    _announce_return(name)
    if as_json:
        return print_json(entry.model_dump(include=_SHOWN) | {"token": token})
    say(f"Added {entry.name} as a {entry.role}. Their token is shown only this once:", stderr=True)
    return say(token)


@reviewers.command("list")
def list_people(as_json: AsJson = False) -> None:
    """List the people who have a token."""
    entries = _file().read()
    if as_json:
        print_json([entry.model_dump(include=_SHOWN) for entry in entries])
    elif entries:
        rows = [
            [e.name, e.role, f"{e.added_at:%Y-%m-%d}", e.email or "", ", ".join(e.groups), _tenants_text(e)]
            for e in entries
        ]
        table(["Name", "Role", "Added", "Email", "Groups", "Tenants"], rows)
    else:
        say("Nobody has a token. Make one with `toolbridge reviewers add NAME`.")


@reviewers.command("change")
def change(
    name: PersonName,
    group: InGroups = None,
    no_groups: Annotated[bool, typer.Option("--no-groups", help="Take them out of every group.")] = False,
    email: Email = None,
    tenant: InTenants = None,
    all_tenants: AllTenants = False,
    no_tenants: Annotated[bool, typer.Option("--no-tenants", help="Only runs that have no tenant.")] = False,
) -> None:
    """Replace a person's groups, tenants or email address, at once. Their token stays."""
    reach = _reach(tenant, all_tenants, no_tenants)
    if (group and no_groups) or not (group or no_groups or reach or email is not None):
        raise typer.BadParameter("give --group or --no-groups, or --email, or their tenants")
    details: dict[str, object] = {"groups": group or []} if group or no_groups else {}
    entry = _file().change(name, **details, **reach, **({} if email is None else {"email": email or None}))
    say(f"{entry.name} is in {', '.join(entry.groups) or 'no group'}.")
    if reach:
        say(f"Tenants: {_tenants_text(entry) or 'none'}.")


@reviewers.command("revoke")
def revoke(name: PersonName) -> None:
    """End a person's token and sessions, and void their votes on open requests."""
    from toolbridge.presentation.values import counted
    from toolbridge.reviewers.revoking import publish_revocations, void_open_votes

    async def void(client: "Client") -> int:
        await publish_revocations(client, _file())
        return await void_open_votes(client, name)

    earlier = _file().revocation_of(name)
    again = earlier and not earlier.restored_at
    say(f"{name} is revoked already." if again else f"Revoked {_file().revoke(name).name}.")
    try:
        voided = with_client(void)
    except ToolbridgeError as error:
        raise ToolbridgeError(
            f"Their token has ended, but their votes may still count. Run this again. {error}"
        ) from None
    if voided:
        say(f"Voided their vote on {counted(voided, 'open request')}.")


def _reach(tenants: list[str] | None, everyone: bool, none: bool = False) -> dict[str, object]:
    if (given := bool(tenants) + everyone + none) > 1:
        raise typer.BadParameter("give only one of --tenant, --all-tenants and --no-tenants")
    return {"tenants": list(dict.fromkeys(tenants or ())), "all_tenants": everyone} if given else {}


def _tenants_text(entry: "Entry") -> str:
    return "(all)" if entry.all_tenants else ", ".join(entry.tenants)


def _announce_return(name: str) -> None:
    """The token must be printed whatever happens here."""
    from toolbridge.reviewers.revoking import publish_revocations

    try:
        if _file().revocation_of(name):
            with_client(lambda client: publish_revocations(client, _file()))
    except ToolbridgeError as error:
        say(f"They can decide once the console or Slack has taken a decision. {error}", stderr=True)


def _file() -> "Reviewers":
    from toolbridge.reviewers.settings import reviewers_file

    return reviewers_file()
