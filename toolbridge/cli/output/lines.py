"""A run's events as labelled lines of text."""

import shlex

from rich.console import Console
from rich.text import Text

from toolbridge.presentation.decisions import decision_noun
from toolbridge.presentation.events import contradiction, event_words
from toolbridge.presentation.requests import KINDS, details
from toolbridge.presentation.values import Tone, file_text
from toolbridge.records.decisions import Request
from toolbridge.records.events import Event
from toolbridge.records.files import FileRef
from toolbridge.records.status import Backlog
from toolbridge.records.text import clip, compact_json

from .terminal import console, text

Line = tuple[str, str, str]  # a label, its style, and the text beside it

_STYLES: dict[Tone, str] = {
    "": "dim",
    "info": "bold",
    "strong": "cyan",
    "good": "green",
    "warn": "yellow",
    "bad": "red",
}
# Hard spaces, and the joiners of emoji and of Persian. In arguments and previews they are spelt out.
_USUAL_IN_PROSE = str.maketrans("\u00a0\u202f", "  ", "\u200c\u200d\ufe0f")


def lines(event: Event, *, width: int) -> list[Line]:
    """`width` caps arguments and results; what a reviewer must read is never cut."""
    if (words := event_words(event, width)) is None:
        return []
    label, style = words.label, _STYLES[words.tone]
    match event.kind:
        case "message":
            return [(label, style, _prose(words.text)), *file_lines(event.files)]
        case "staff":
            return [(label, "bold green", f"{event.by}: {_prose(words.text)}"), *file_lines(event.files)]
        case "seeded":
            return [(label, style, f"{event.role}: {_prose(words.text)}")]
        case "turn":
            calls = [
                (f"step {event.step}", style, clip(f"{c.name} {c.arguments}", width)) for c in event.calls
            ]
            return [*([agent_line(words.text)] if words.text else []), *calls]
        case "request":
            return request_lines(event.request)
        case "pending":
            call = f"{shlex.quote(event.wait.workflow_id)} {event.wait.call_id}"
            return [(label, style, f"{words.text}\ntoolbridge complete {call} --result TEXT")]
        case "finding" if event.finding.contradicts:
            return [(label, style, words.text), ("ALARM", "bold red", contradiction(event.finding))]
        case "call":
            held = event.call.key_held
            key = [("key", "dim", f"held by the run {held.by}")] if held else []
            mark = [("", "yellow", "That text is untrusted.")] if event.call.untrusted else []
            return [(label, style, words.text), *mark, *key, *file_lines(event.call.files)]
        case "attempt" if event.attempt.status == "refused" and words.tone != "bad":  # the result follows
            return []
        case "answer":
            return [] if event.ending == "done" else [(label, style, _prose(words.text) or f"{words.title}.")]
        case "ended" if words.by:
            return [(label, style, f"{words.text} (By {words.by}.)")]
    return [(label, style, f"{words.by}: {words.text}" if words.by else words.text)]


def request_lines(request: Request) -> list[Line]:
    return [
        (KINDS[request.kind].label, "bold magenta", request.preview),
        ("", "", f"{request.tool} {compact_json(request.args)}"),
        *(("warning" if d.warning else "", "yellow", d.text) for d in details(request, without={"agent"})),
    ]


def file_lines(files: list[FileRef] | None) -> list[Line]:
    return [("file", "dim", file_text(file)) for file in files or ()]


def backlog_lines(backlog: Backlog, request_id: str | None = None, *, ended: bool = False) -> list[Line]:
    """With `request_id`, decisions on other requests are left out."""
    unjudged = "was never judged" if ended else "waits for a worker"
    return [
        *(
            ("sent", "yellow", f"{decision_noun(decision)} {unjudged}")
            for decision in backlog.decisions
            if request_id in (None, decision.request_id)
        ),
        *(("unread" if ended else "queued", "yellow", _prose(say.text)) for say in backlog.messages),
        *(
            [("cancelled", "yellow", f"by {backlog.cancelled_by}; it has not ended yet")]
            if backlog.cancelled_by
            else []
        ),
    ]


def agent_line(said: str) -> Line:
    return "agent", "bold green", _prose(said)


def _prose(said: str) -> str:
    return said.translate(_USUAL_IN_PROSE)


def rows(line: Line, screen: Console, prefix: str = "") -> list[Text]:
    """All of the text stays right of the label, so that none of it can pass for a line of ours."""
    label, style, said = line
    head, body = text((prefix, "dim"), (f"{label:>9}  ", style)), text(said.replace("\r\n", "\n"))
    if screen.is_terminal:
        parts = body.wrap(screen, max(screen.width - len(head), 20), overflow="fold")
    else:
        parts = body.split(allow_blank=True)
    return [(Text(" " * len(head)) if number else head) + part for number, part in enumerate(parts)]


def print_line(line: Line, *, prefix: str = "", stderr: bool = False) -> None:
    screen = console(stderr=stderr)
    screen.print(Text("\n").join(rows(line, screen, prefix)), soft_wrap=True)


def how_to_decide(request: Request) -> str:
    target = f"{request.id} --run {shlex.quote(request.workflow_id)}"
    if request.kind == "approval":
        return f"Waiting for: toolbridge approve {target}  (or deny)"
    return f"Waiting for: toolbridge resolve {target} --happened  (or --not-happened)"
