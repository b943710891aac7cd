"""What every command shares. Commands import the rest inside their bodies, so that `--help` is instant."""

import functools
import getpass
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from datetime import datetime
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from toolbridge.errors import ToolbridgeError

from .output.terminal import say

if TYPE_CHECKING:
    from toolbridge.client.client import Client
    from toolbridge.client.search.listing import Found

T = TypeVar("T")
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. Default: your login name.")]
Starter = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Who starts it, and decides here. Default: your login name."),
]
MaxCost = Annotated[str | None, typer.Option(metavar="USD", help="Lowers the agent's limit on cost.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's ID.")]
AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="The agent's name.")]
NewId = Annotated[
    str | None, typer.Option("--id", metavar="ID", help="Using an ID again finds the same run.")
]
Context = Annotated[
    list[str] | None,
    typer.Option("--context", "-c", metavar="NAME=TEXT", help="For tools, not the model. Or a JSON object."),
]
Files = Annotated[
    list[Path] | None, typer.Option("--file", metavar="PATH", help="A file to send with it. Repeatable.")
]
Search = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Part of an ID, a title or a value, or NAME=VALUE.")
]
Scan = Annotated[int, typer.Option(min=1, metavar="N", help="How many --search reads in full.")]
WithContext = Annotated[
    list[str] | None,
    typer.Option("--context", "-c", metavar="NAME=TEXT", help="Only with this in the context."),
]
OfAgent = Annotated[str | None, typer.Option(help="Only this agent's.")]
OfTool = Annotated[str | None, typer.Option(help="Only with a call of this tool.")]
Since = Annotated[
    datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="From this UTC day.")
]
Until = Annotated[
    datetime | None,
    typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="To the end of this UTC day."),
]


def _tenant_name(name: str | None) -> str | None:
    if name is None:
        return None
    from toolbridge.records.tenants import checked_tenant

    try:
        return checked_tenant(name)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


Tenant = Annotated[
    str | None, typer.Option(metavar="NAME", help="Act for this tenant alone.", callback=_tenant_name)
]
App = Annotated[str, typer.Argument(metavar="APP", help="A .py file or a module that defines agents.")]


class Exit(IntEnum):
    FAILED = 1  # the run failed, the request was refused, or some runs could not be read
    USAGE = 2
    UNREACHABLE = 3  # no Temporal, or no worker
    UNFINISHED = 4  # the run stopped short of an answer
    UNCONFIRMED = 5  # the decision is recorded, and no worker has judged it


def json_object(option: str, written: str) -> dict[str, Any]:
    from toolbridge.tools.arguments import InvalidArguments, parse

    try:
        return parse(written)
    except InvalidArguments as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def parse_context(given: list[str] | None) -> dict[str, Any] | None:
    context: dict[str, Any] = {}
    for item in given or ():
        name, equals, value = item.partition("=")
        if item.lstrip().startswith("{"):
            context |= json_object("--context", item)
        elif name.strip() and equals:
            context[name.strip()] = value
        else:
            raise typer.BadParameter("write NAME=TEXT, such as customer=c-1", param_hint="--context")
    return context if given else None


def filters(
    context: list[str] | None, since: datetime | None, until: datetime | None, **others: str | None
) -> dict[str, Any]:
    days = {"since": since and since.date(), "until": until and until.date()}
    return {"context": parse_context(context), **days, **others}


def print_caveat(found: "Found[Any]") -> None:
    if found.caveat:
        further = f" To read more, add --scan {found.scan_more}." if found.scan_more else ""
        say(found.caveat + further, stderr=True)


chosen_tenant: ContextVar[str | None] = ContextVar("chosen_tenant", default=None)


def with_tenant_option(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `--tenant`, which confines the client that it gets."""

    @functools.wraps(command)
    def confined(*args: Any, tenant: str | None = None, **kwargs: Any) -> None:
        before = chosen_tenant.set(tenant)
        try:
            command(*args, **kwargs)
        finally:
            chosen_tenant.reset(before)

    signature = inspect.signature(command)
    option = inspect.Parameter("tenant", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Tenant)
    vars(confined)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), option])
    return confined


async def connect_as_chosen() -> "Client":
    from toolbridge.client.connecting import connect

    client, tenant = await connect(), chosen_tenant.get()
    return client if tenant is None else client.tenant(tenant)


def with_client(work: "Callable[[Client], Awaitable[T]]") -> T:
    import asyncio

    from toolbridge.client.availability import explained
    from toolbridge.logs import forward_core_logs

    async def connected() -> T:
        client = await connect_as_chosen()
        with explained(client.temporal):
            return await work(client)

    forward_core_logs()
    return asyncio.run(connected())


def reviewer(by: str | None) -> str:
    try:
        return getpass.getuser() if by is None else by
    except (KeyError, OSError):  # a container's user often has no name
        raise ToolbridgeError(
            "This user has no login name to decide under. Pass --by, or set USER."
        ) from None


def known_name(by: str | None) -> str | None:
    """For where a name is welcome, and not needed."""
    try:
        return reviewer(by)
    except ToolbridgeError:
        return None


def decider(by: str | None) -> dict[str, Any]:
    """The `by` and `groups` of a decision. Nobody names their own groups: the reviewers file does."""
    from toolbridge.reviewers.accounts import named
    from toolbridge.reviewers.settings import reviewers_file

    name, known = reviewer(by), None
    try:
        known = named(reviewers_file().read(), name)
    except ToolbridgeError as fault:  # most requests need no group
        say(f"Deciding with no groups. {fault}", stderr=True)
    return {"by": name, "groups": known.groups if known and known.may_decide else None}
