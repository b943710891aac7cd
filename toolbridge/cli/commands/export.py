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
    from toolbridge.providers.scripted import Recorded, Script
    from toolbridge.records.calls import Call
    from toolbridge.records.events import Event
    from toolbridge.records.runs import Result


def export(
    id: RunId,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
) -> None:
    """Save a run's model turns and decisions as a script, to replay in a test at no cost."""
    script = with_client(lambda client: _script_of_tree(client, id))
    if output is None:
        print_json(script)
    else:
        output.write_text(script.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")
        say(f"Wrote {output}. It holds the user's words and tools' results, so read it before you commit it.")


async def _script_of_tree(client: "Client", id: str) -> "Script":
    status, events = await status_and_events(client, id)
    with_staff = next((place for place, event in enumerate(events) if event.kind == "takeover"), len(events))
    if with_staff < len(events):
        say("A script holds no person's words, so this one ends before staff had the chat.", stderr=True)
    events = events[:with_staff]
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
    ended = {event.call.id: _recorded(event.call) for event in events if event.call}
    handed_to: str | None = None
    for event in events:
        if event.kind == "transfer":
            handed_to = None if event.agent == agent else event.agent
        elif event.kind == "message":
            script.prompts.append(event.text)
        elif event.kind == "turn":
            calls = [
                ScriptedCall(name=call.name, arguments=call.arguments, recorded=ended.get(call.id))
                for call in event.calls
            ]
            script.turns.append(ScriptedTurn(text=event.text, calls=calls, handed_to=handed_to))
        elif (
            event.result and event.result.steps and (stop := event.result.stopped) in ("refused", "truncated")
        ):
            script.turns[-1].stop = stop
        elif event.result and _was_cut_short(event.result, script):
            # Nothing stops the replay here, and it must not take the next message's turn.
            script.turns.append(
                ScriptedTurn(text=f"[It stopped: {event.result.stopped}.]", handed_to=handed_to)
            )
    return script


def _was_cut_short(result: "Result", script: "Script") -> bool:
    from_outside = result.stopped in ("interrupted", "deadline", "max_cost", "failed")
    return not result.steps or (from_outside and bool(script.turns[-1].calls))


def _recorded(call: "Call") -> "Recorded":
    from toolbridge.providers.scripted import Recorded
    from toolbridge.records.calls import edit_note

    recorded, result = Recorded(), call.result
    asked = [request for request in call.requests if request.kind == "approval"]
    if asked and (call.approved_by or call.outcome == "ok"):
        recorded.decision = "approve"
        if call.arguments != asked[0].args:
            recorded.edited_to = call.arguments
            result = "\n".join(line for line in result.split("\n") if line != edit_note(call.arguments))
    elif asked:
        denials = (v.decision for v in call.decisions if v.decision and v.status == "settled")
        recorded.decision = "deny"
        recorded.reason = next((d.reason for d in denials if d.action == "deny"), "Nobody approved it.")
    if call.attempts or call.outcome in ("ok", "stopped"):
        recorded.result, recorded.failed = result, call.is_error or None
    return recorded
