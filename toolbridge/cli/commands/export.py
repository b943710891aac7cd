"""Turning a real run into a regression test."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolbridge.cli.common import RunId, with_client
from toolbridge.cli.output.terminal import print_json, say
from toolbridge.errors import ToolbridgeError

from .reports import events_of_children, status_and_events

if TYPE_CHECKING:
    from toolbridge.client.client import Client
    from toolbridge.providers.scripted import Script
    from toolbridge.records.events import Event


def export(
    id: RunId,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
) -> None:
    """Save a run's model turns as a script, to replay in a test at no cost."""
    script = with_client(lambda client: _script_of_tree(client, id))
    if output is None:
        print_json(script)
    else:
        output.write_text(script.model_dump_json(indent=2) + "\n", encoding="utf-8")
        say(f"Wrote {output}. It holds the user's words, so read it before you commit it.")


async def _script_of_tree(client: "Client", id: str) -> "Script":
    status, events = await status_and_events(client, id)
    answers = [place for place, event in enumerate(events) if event.kind == "answer"]
    if not answers:
        raise ToolbridgeError("The run has no answer, so a script of it would have no end.")
    if events[0].seq != 0:
        raise ToolbridgeError("Temporal no longer retains the start of this run.")
    events = events[: answers[-1] + 1]
    by_run = await events_of_children(client, events)
    agents = {event.child: event.text for told in (events, *by_run.values()) for event in told if event.child}
    script = _script(status.agent, events)
    script.children = [_script(agents[child], told) for child, told in by_run.items()]
    return script


def _script(agent: str, events: "list[Event]") -> "Script":
    from toolbridge.providers.scripted import Script, ScriptedCall, ScriptedTurn

    script = Script(agent=agent, prompts=[], turns=[])
    for event in events:
        if event.kind == "message":
            script.prompts.append(event.text)
        elif event.kind == "turn":
            calls = [ScriptedCall(name=call.name, arguments=call.arguments) for call in event.calls or ()]
            script.turns.append(ScriptedTurn(text=event.text, calls=calls))
        elif (
            event.result and event.result.steps and (stop := event.result.stopped) in ("refused", "truncated")
        ):
            script.turns[-1].stop = stop
    return script
