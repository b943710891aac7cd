"""A run as a script: its messages, its model's turns, and what came of each call."""

from contextlib import suppress
from pathlib import Path

from toolbridge.errors import NoSuchRun, ToolbridgeError
from toolbridge.providers.scripted import Recorded, Script, ScriptedCall, ScriptedTurn
from toolbridge.records.base import Unreadable, read
from toolbridge.records.calls import Call, edit_note
from toolbridge.records.events import Event
from toolbridge.records.runs import HistoryMessage, Result
from toolbridge.records.usage import Spend

from .run import Run


class NoScript(ToolbridgeError):
    """The run is sound, but has no whole message to play."""


def load_script(path: str | Path) -> Script:
    try:
        return read(Script, Path(path).read_text("utf-8-sig").encode())
    except (Unreadable, UnicodeDecodeError) as error:
        raise ToolbridgeError(f"{path} is not a script from `toolbridge export`: {error}") from None


async def script_of(run: Run) -> Script:
    """As far as its latest answer, or the last before staff had the chat."""
    status, events = await run.status(), await _events_of(run)
    with_staff = next((place for place, event in enumerate(events) if event.kind == "takeover"), None)
    events = events[:with_staff]
    answers = [place for place, event in enumerate(events) if event.kind == "answer"]
    if not answers:
        raise NoScript("The run has no answer, so a script of it would have no end.")
    if events[0].seq != 0:
        raise NoScript("Temporal no longer retains the start of this run.")
    if any(event.call and event.call.step == 0 for event in events):
        raise NoScript("The run only undid a call of another, and asked no model.")
    events = events[: answers[-1] + 1]
    by_run = await events_of_children(run, events)
    agents = {event.child: event.text for told in (events, *by_run.values()) for event in told if event.child}
    script = _script(status.agent, events, list(by_run))
    script.children = [_script(agents[child], told, list(by_run)) for child, told in by_run.items()]
    script.context, script.tenant, script.started_by = (
        status.context or None,
        status.tenant,
        status.started_by,
    )
    script.ends_before_staff = with_staff is not None or None
    script.cost = sum((event.result.spend for event in events if event.result), Spend()).cost
    script.lacks = _lacks(events) or ("a sub-agent's run" if agents.keys() - by_run.keys() else None)
    return script


async def _events_of(run: Run) -> list[Event]:
    return [event async for event in run.events(follow=False) if event.seq is not None]


async def events_of_children(run: Run, events: list[Event]) -> dict[str, list[Event]]:
    """And of theirs, in the order that they began."""
    by_run: dict[str, list[Event]] = {}
    for child in (event.child for event in events if event.child):
        with suppress(NoSuchRun):  # it has yet to begin, or Temporal no longer retains it
            by_run[child] = await _events_of(Run(run._temporal, child, run._settings))  # noqa: SLF001
            by_run |= await events_of_children(run, by_run[child])
    return by_run


def _lacks(events: list[Event]) -> str | None:
    for event in events:
        if event.kind == "message" and event.files:
            return "the files that the user sent"
        if event.replaces:
            return "what the user no longer saw once a message was answered again"
    return None


def _script(agent: str, events: list[Event], children: list[str]) -> Script:
    script, starts, endings = Script(agent=agent, prompts=[], turns=[]), [], []
    ended = {event.call.id: _recorded(event.call, children) for event in events if event.call}
    handed_to: str | None = None
    for event in events:
        if event.kind == "transfer":
            handed_to = None if event.agent == agent else event.agent
        elif event.kind == "seeded":
            script.history = [*(script.history or ()), HistoryMessage(role=event.role, content=event.text)]
        elif event.kind == "message":
            script.prompts.append(event.text)
            starts.append(len(script.turns))
        elif event.kind == "turn":
            calls = [
                ScriptedCall(name=call.name, arguments=call.arguments, recorded=ended.get(call.id))
                for call in event.calls
            ]
            script.turns.append(ScriptedTurn(text=event.text, calls=calls, handed_to=handed_to))
        elif event.kind == "answer":
            endings.append(event.ending)
            _end_message(script, event.result, handed_to)
    script.starts, script.endings = starts, endings
    return script


def _end_message(script: Script, result: Result, handed_to: str | None) -> None:
    from_outside = result.stopped in ("interrupted", "deadline", "max_cost", "budget", "failed")
    if result.steps and (stop := result.stopped) in ("refused", "truncated"):
        script.turns[-1].stop = stop
    elif not result.steps or (from_outside and script.turns[-1].calls):
        # Nothing stops the replay here, and it must not take the next message's turn.
        script.turns.append(ScriptedTurn(text=f"[It stopped: {result.stopped}.]", handed_to=handed_to))


def _recorded(call: Call, children: list[str]) -> Recorded:
    recorded = Recorded(outcome=call.outcome, effect=call.effect, has_files=bool(call.files) or None)
    recorded.child, result = children.index(call.child) if call.child in children else None, call.result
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
    recorded.told = None if recorded.result == call.result else call.result
    return recorded
