"""`toolbridge handoffs`, `take-over`, `say` and `release`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from toolbridge.cli.common import AsJson, Exit, Files, RunId, decider, reviewer, with_client
from toolbridge.cli.output.terminal import print_json, say, table

if TYPE_CHECKING:
    from toolbridge.client.chat import Chat
    from toolbridge.client.client import Client
    from toolbridge.records.decisions import Verdict

By = Annotated[str | None, typer.Option(metavar="NAME", help="Who does it. Default: your login name.")]


def handoffs(as_json: AsJson = False) -> None:
    """List the chats that wait for a person, the oldest first, and then those that a person has."""
    from toolbridge.presentation.handoffs import takeover_text
    from toolbridge.records.text import clip

    chats = with_client(lambda client: client.handoffs())
    if as_json:
        return print_json(chats)
    if not chats:
        return say("No chat waits for a person.")
    rows = [
        [run.id, f"{held.since:%Y-%m-%d %H:%M}", takeover_text(held), clip(held.reason or run.title, 200)]
        if (held := run.takeover)
        else [run.id, "", "(cannot be read here)", ""]
        for run in chats
    ]
    return table(["ID", "Since (UTC)", "State", "About"], rows)


def take_over(
    id: RunId,
    instead_of: Annotated[str | None, typer.Option(metavar="NAME", help="Who has the chat now.")] = None,
    by: By = None,
) -> None:
    """Stop a chat's agent, and talk to the customer yourself. `show --follow` prints what they write."""
    _act(id, lambda chat: chat.take_over(**decider(by), instead_of=instead_of))


def say_in_chat(
    id: RunId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What the customer reads.")],
    file: Files = None,
    by: By = None,
) -> None:
    """Speak to the customer, in a chat that you have taken over."""
    from toolbridge.files.file import File

    files = [File.from_path(path) for path in file or ()]
    _act(id, lambda chat: chat.say(text, by=reviewer(by), files=files))


def release(
    id: RunId,
    note: Annotated[str | None, typer.Option(help="For the agent. The customer does not see it.")] = None,
    to_inbox: Annotated[bool, typer.Option("--to-inbox", help="Give it to other staff instead.")] = False,
    by: By = None,
) -> None:
    """Hand a chat that you have back to its agent."""
    _act(id, lambda chat: chat.release(by=reviewer(by), note=note, to_inbox=to_inbox))


def _act(id: str, act: "Callable[[Chat], Awaitable[Verdict]]") -> None:
    async def on_chat(client: "Client") -> "Verdict":
        # With no context, the handle is not checked against the agent's name, which staff need not know.
        return await act(client.chat("any", id=id))

    verdict = with_client(on_chat)
    say(verdict.message)
    if verdict.status != "settled":
        raise typer.Exit(Exit.UNCONFIRMED)
