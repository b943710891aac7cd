"""What `toolbridge show` prints: a run's events, or what the model was given at one step."""

import shlex
import sys

from toolbridge.presentation.decisions import edit_seen
from toolbridge.presentation.endings import state_text
from toolbridge.presentation.handoffs import holder_text, takeover_text
from toolbridge.presentation.values import context_text, counted, spend_text
from toolbridge.records.events import Event
from toolbridge.records.messages import Message, files_of
from toolbridge.records.status import Status
from toolbridge.records.text import compact_json
from toolbridge.records.turns import ModelRequest

from .lines import (
    Line,
    backlog_lines,
    file_lines,
    how_to_decide,
    lines,
    print_line,
    request_lines,
)
from .terminal import say

EventsByRun = dict[str, list[Event]]


"""The events of a run and of each of its children, by their IDs."""

_WHOLE = sys.maxsize  # an audit record is never cut


def print_run(status: Status, by_run: EventsByRun, link: str | None) -> None:
    """The conversation in order, with each call's audit record under the turn that made it."""
    events = by_run[status.id]
    say(
        (status.id, "bold"),
        f"  {holder_text(status)}  {state_text(status)}  ",
        (link or "", "dim"),
    )
    by = f" by {status.started_by}" if status.started_by else ""
    say((f"Started {status.started_at:%Y-%m-%d}{by}; times are UTC.", "dim"))
    if status.context:
        say(("Context: ", "dim"), context_text(status.context))
    if events and events[0].seq:
        earlier = f"toolbridge show {shlex.quote(status.id)} --before {events[0].seq}"
        say((f"For what came earlier: {earlier}  (or --all)", "dim"))
    _print_events(status.id, status.agent, by_run, "")
    for line in backlog_lines(status.backlog, ended=status.closed_at is not None):
        print_line(line)
    if status.takeover:
        say(takeover_text(status.takeover))
    for request in status.requests:
        say(how_to_decide(request))
    for wait in (wait for wait in status.waits if wait.paused):
        print_line(("paused", "yellow", f"{wait.tool}: {wait.note}"))
    for call_id in status.half_done:
        undo = f"toolbridge undo {shlex.quote(status.id)} {call_id} --reason ..."
        print_line(("half done", "red", f"A saga's finished steps were not taken back. To do that: {undo}"))
    say((f"{counted(status.steps, 'step')}; {spend_text(status.spend)}", "dim"))


def _print_events(id: str, agent: str, by_run: EventsByRun, indent: str) -> None:
    events = [
        e for e in by_run.get(id, []) if (subject := e.request or e.wait) is None or subject.workflow_id == id
    ]
    made = {call.id for event in events for call in event.calls or ()}
    about: dict[str | None, list[Event]] = {}
    for event in events:  # a call whose turn is on an earlier page is told where its events fall
        about.setdefault(event.call_id if event.call_id in made else None, []).append(event)

    def tell(event: Event, shown: list[Line]) -> None:
        stamp = f"{event.at:%m-%d %H:%M:%S} "
        for number, line in enumerate(shown):
            print_line(line, prefix=(" " * len(stamp) if number else stamp) + indent)
        if event.kind == "child":
            _print_events(event.child, event.text, by_run, f"{indent}  | ")

    for event in about.get(None, []):
        agent = event.agent or agent
        tell(event, (_audit_lines if event.call_id else _plain_lines)(event))
        for call in event.calls or ():
            asked = f"asked by {event.charge.model if event.charge else 'the model'} for {agent}"
            tell(event, [("call", "cyan", f"{call.id}, {asked}"), ("", "", f"{call.name} {call.arguments}")])
            for step in about.get(call.id, []):
                tell(step, _audit_lines(step))


def _plain_lines(event: Event) -> list[Line]:
    given = [("", "", f"To see what it was given, add --event {event.seq}.")] if event.kind == "retry" else []
    note = [("note", "dim", event.note)] if event.note else []  # never in `lines`, which a user's chat prints
    return [*lines(event.model_copy(update={"calls": []}), width=_WHOLE), *given, *note]


def _audit_lines(event: Event) -> list[Line]:
    if event.kind == "request" and event.request:
        return [*request_lines(event.request), ("", "", f"request {event.request.id}")]
    if event.verdict and (decision := event.verdict.decision):
        said = decision.model_dump(include={"args", "happened", "result", "reason"}, exclude_none=True)
        sent = f"{decision.by}: {decision.action} {compact_json(said) if said else ''}".strip()
        when = f", sent {decision.sent_at:%Y-%m-%d %H:%M:%S%z}" if decision.sent_at else ""
        when += f", in {', '.join(decision.groups)}" if decision.groups else ""
        when += ", with a signature" if decision.signature else ""
        refusal = f". {event.verdict.message}" if event.verdict.status != "settled" else ""
        label = "decision" if event.verdict.status == "settled" else event.verdict.status
        shown: list[Line] = [(label, "magenta", sent + when + refusal)]
        return [*shown, ("", "", seen)] if (seen := edit_seen(decision)) else shown
    if attempt := event.attempt:
        seconds = (attempt.ended_at - attempt.started_at).total_seconds()
        return [("attempt", "yellow", f"{attempt.status} after {seconds:.2f} s. {attempt.detail}".rstrip())]
    return lines(event, width=_WHOLE)


def print_model_request(given: ModelRequest) -> None:
    if given.tools is None:
        print_line(("", "dim", "The instructions and tools of this request were not recorded."))
    if given.instructions:
        print_line(("system", "bold", given.instructions))
    for tool in given.tools or ():
        print_line(("tool", "cyan", f"{tool.name}: {tool.description}\n{compact_json(tool.parameters)}"))
    for message in given.messages:
        for line in [*_lines(message), *file_lines(files_of(message))]:
            print_line(line)


def _lines(message: Message) -> list[Line]:
    if message.role == "user":
        return [("notice", "yellow", message.text) if message.notice else ("user", "bold", message.text)]
    if message.role == "tool":
        return [("error", "red", message.text) if message.is_error else ("result", "dim", message.text)]
    said = [("agent", "bold green", message.text)] if message.text else []
    return [*said, *(("call", "cyan", f"{call.name} {call.arguments}") for call in message.calls)]
