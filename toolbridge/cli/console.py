"""`toolbridge console`, `toolbridge slack` and `toolbridge reviewers`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .common import AsJson, print_json, say, table, with_client

if TYPE_CHECKING:
    from toolbridge.client.client import Client
    from toolbridge.console.reviewers import Reviewers

reviewers = typer.Typer(help="Manage who may sign in to the console.", no_args_is_help=True)

PersonName = Annotated[
    str, typer.Argument(metavar="NAME", help="The name that decisions are recorded under.")
]
InGroups = Annotated[
    list[str] | None, typer.Option("--group", metavar="NAME", help="A group that they are in. Repeatable.")
]
Email = Annotated[str | None, typer.Option(metavar="ADDRESS", help="What Slack knows them by.")]
_SHOWN = {"name", "role", "groups", "email", "added_at"}


def console(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on.")] = 8787,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
) -> None:
    """Serve the web console: the inbox, runs and costs."""
    from toolbridge.console import serve_console
    from toolbridge.logs import configure_logs
    from toolbridge.settings import load_settings
    from toolbridge.worker import signalled

    async def serve(client: "Client") -> None:
        async with serve_console(client, port=port, host=host) as served:
            say("The console is at ", (served.url, "bold"))
            if not _file().read():
                say("Nobody has a token yet. Make one with `toolbridge reviewers add NAME`.")
            await signalled()

    configure_logs(load_settings())
    with_client(serve)


def slack(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="For signed HTTP: the port.")
    ] = 8788,
    host: Annotated[str, typer.Option(help="For signed HTTP: the address to listen on.")] = "127.0.0.1",
) -> None:
    """Post requests to Slack, and take decisions from there."""
    from toolbridge.extras import needs_extra
    from toolbridge.logs import configure_logs
    from toolbridge.settings import load_settings
    from toolbridge.worker import signalled

    with needs_extra("slack"):
        from toolbridge.slack import serve_slack

    async def serve(client: "Client") -> None:
        async with serve_slack(client, port=port, host=host) as url:
            say(f"Slack's clicks are taken at {url}" if url else "Connected to Slack in Socket Mode.")
            await signalled()

    configure_logs(load_settings())
    with_client(serve)


@reviewers.command("add")
def add(
    name: PersonName,
    role: Annotated[
        Literal["viewer", "reviewer", "webhook"],
        typer.Option(help="A viewer sees everything and changes nothing. A webhook only completes calls."),
    ] = "reviewer",
    group: InGroups = None,
    email: Email = None,
    as_json: AsJson = False,
) -> None:
    """Add a person and print their token, which is shown only this once."""
    entry, token = _file().add(name, role, group or (), email)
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
            [e.name, e.role, f"{e.added_at:%Y-%m-%d}", e.email or "", ", ".join(e.groups)] for e in entries
        ]
        table(["Name", "Role", "Added", "Email", "Groups"], rows)
    else:
        say("Nobody has a token. Make one with `toolbridge reviewers add NAME`.")


@reviewers.command("change")
def change(
    name: PersonName,
    group: InGroups = None,
    no_groups: Annotated[bool, typer.Option("--no-groups", help="Take them out of every group.")] = False,
    email: Email = None,
) -> None:
    """Replace a person's groups or email address, at once. Their token stays."""
    if (group and no_groups) or not (group or no_groups or email is not None):
        raise typer.BadParameter("give --group or --no-groups, or --email")
    details: dict[str, object] = {"groups": group or []} if group or no_groups else {}
    entry = _file().change(name, **details, **({} if email is None else {"email": email or None}))
    say(f"{entry.name} is in {', '.join(entry.groups) or 'no group'}.")


@reviewers.command("revoke")
def revoke(name: PersonName) -> None:
    """End a person's token and their sessions, at once."""
    say(f"Revoked {_file().revoke(name).name}.")


def _file() -> "Reviewers":
    from toolbridge.console.settings import reviewers_file

    return reviewers_file()
