"""What `toolbridge show` prints."""

import sys

from toolbridge.records.events import Event
from toolbridge.records.runs import Status
from toolbridge.records.text import compact_json

from .common import say
from .lines import Line, counted, how_to_decide, lines, print_line, request_lines, spend_text

_WHOLE = sys.maxsize  # an audit record is never cut


def print_run(status: Status, events: list[Event], link: str | None) -> None:
    """The conversation in order, with each call's audit record under the turn that made it."""
    say((status.id, "bold"), f"  {status.agent}  {status.stopped or status.state}  ", (link or "", "dim"))
    say((f"Started {status.started_at:%Y-%m-%d}; times are UTC.", "dim"))
    about: dict[str | None, list[Event]] = {}
    for event in events:
        about.setdefault(event.call_id, []).append(event)
    for event in about.get(None, []):
        _print(event, lines(event.model_copy(update={"calls": []}), width=_WHOLE))
        for call in event.calls or ():
            asked = f"asked by {event.charge.model if event.charge else 'the model'} for {status.agent}"
            _print(
                event, [("call", "cyan", f"{call.id}, {asked}"), ("", "", f"{call.name} {call.arguments}")]
            )
            for step in about.get(call.id, []):
                _print(step, _audit_lines(step))
    for request in status.requests:
        say(how_to_decide(request))
    say((f"{counted(status.steps, 'step')}; {spend_text(status.spend)}", "dim"))


def _print(event: Event, shown: list[Line]) -> None:
    stamp = f"{event.at:%m-%d %H:%M:%S} "
    for number, line in enumerate(shown):
        print_line(line, prefix=" " * len(stamp) if number else stamp)


def _audit_lines(event: Event) -> list[Line]:
    if event.kind == "request" and event.request:
        return [*request_lines(event.request), ("", "", f"request {event.request.id}")]
    if event.verdict and (decision := event.verdict.decision):
        said = decision.model_dump(include={"args", "happened", "result", "reason"}, exclude_none=True)
        sent = f"{decision.by}: {decision.action} {compact_json(said) if said else ''}".strip()
        when = f", sent {decision.sent_at:%Y-%m-%d %H:%M:%S%z}" if decision.sent_at else ""
        refusal = f". {event.verdict.message}" if event.verdict.status != "settled" else ""
        label = "decision" if event.verdict.status == "settled" else event.verdict.status
        return [(label, "magenta", sent + when + refusal)]
    if attempt := event.attempt:
        seconds = (attempt.ended_at - attempt.started_at).total_seconds()
        return [("attempt", "yellow", f"{attempt.status} after {seconds:.2f} s. {attempt.detail}".rstrip())]
    return lines(event, width=_WHOLE)
