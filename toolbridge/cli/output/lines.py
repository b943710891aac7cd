"""A run's events as labelled lines of text."""

import shlex
from collections.abc import Mapping

from rich.console import Console
from rich.text import Text

from toolbridge.client.decisions import described
from toolbridge.records.callbacks import Wait
from toolbridge.records.calls import Finding
from toolbridge.records.decisions import Request
from toolbridge.records.events import Event
from toolbridge.records.files import FileRef
from toolbridge.records.runs import Backlog, Result
from toolbridge.records.text import clip, compact_json
from toolbridge.records.usage import Spend, dollars

from .terminal import console, text

Line = tuple[str, str, str]  # a label, its style, and the text beside it

# Hard spaces, and the joiners of emoji and of Persian. In arguments and previews they are spelt out.
_USUAL_IN_PROSE = str.maketrans("\u00a0\u202f", "  ", "\u200c\u200d\ufe0f")


def lines(event: Event, *, width: int) -> list[Line]:
    """`width` caps arguments and results; what a reviewer must read is never cut."""
    match event.kind:
        case "message":
            return [("user", "bold", _prose(event.text)), *file_lines(event.files)]
        case "seeded":
            return [("earlier", "dim", f"{event.role}: {_prose(event.text)}")]
        case "answer" if event.result.stopped == "interrupted":
            return [("stopped", "yellow", "A newer message interrupted this one.")]
        case "turn":
            made = [
                (f"step {event.step}", "cyan", clip(f"{c.name} {c.arguments}", width)) for c in event.calls
            ]
            return [*([agent_line(event.text)] if event.text else []), *made]
        case "request":
            return request_lines(event.request)
        case "pending":
            return [wait_line(event.wait)]
        case "completion":
            return [("callback", "magenta", event.verdict.message)]
        case "child":
            return [("child", "cyan", f"{event.text} runs as {event.child}")]
        case "escalated":
            return [("escalated", "magenta", event.text)]
        case "settled":
            return [("decided", "magenta", event.text)]
        case "decision" if (verdict := event.verdict).status != "settled":
            who = f"{verdict.decision.by}: " if verdict.decision else ""
            return [(verdict.status, "magenta", who + verdict.message)]
        case "attempt" if event.attempt.status not in ("ok", "refused", "pending"):
            return [("attempt", "yellow", event.attempt.detail)]
        case "finding" if event.finding.attempt:
            return _late_report(event.finding, width)
        case "finding":
            finding = event.finding
            return [("checked", "yellow", f"{finding.status.replace('_', ' ')} {clip(finding.text, width)}")]
        case "call":
            call, style = event.call, "red" if event.call.is_error else "dim"
            result = (call.outcome or "", style, clip(f"{call.tool}: {call.result}", width))
            return [result, *file_lines(call.files)]
        case "answer" if event.result.stopped == "blocked":
            return [("blocked", "yellow", _prose(event.result.text))]
        case "answer" if event.result.failure:
            return [("failed", "red", event.result.failure)]
        case "retry":
            return [("model", "yellow", event.text)]
        case "ended" if event.by:
            return [("ended", "yellow", f"{event.text} (By {event.by}.)")]
        case "notice" | "compacted" | "stalled" | "ended":
            return [(event.kind, "yellow", event.text)]
    return []


def request_lines(request: Request) -> list[Line]:
    quorum = f" It takes {request.quorum} people." if request.quorum > 1 else ""
    heading = "approve?" if request.kind == "approval" else "in doubt"
    shown = [
        (heading, "bold magenta", request.preview + quorum),
        ("", "", f"{request.tool} {compact_json(request.args)}"),
    ]
    if request.context:
        shown.append(("context", "dim", context_text(request.context)))
    if request.groups:
        shown.append(("for", "dim", " or ".join(request.groups)))
    if request.excluded:
        shown.append(("not for", "dim", f"{request.excluded}, who started the run"))
    if request.parent:
        shown.append(("from", "dim", f"{request.agent}, in {request.workflow_id}, for {request.parent}"))
    shown += file_lines(request.files)
    if request.edit:
        shown.append(("edited", "yellow", f"by {request.edit.by}, from {compact_json(request.edit.before)}"))
    if request.doubt:
        shown.append(("" if request.kind == "in_doubt" else "warning", "yellow", request.doubt))
    if request.may_land_until:
        until = f"{request.may_land_until:%H:%M:%S} UTC"
        shown.append(
            ("", "", f'The lost attempt may land until {until}; "did not happen" runs nothing before.')
        )
    return shown


def wait_line(wait: Wait) -> Line:
    how = f"toolbridge complete {shlex.quote(wait.workflow_id)} {wait.call_id} --result TEXT"
    return "waiting", "blue", f"{wait.note} (until {wait.until:%Y-%m-%d %H:%M} UTC)\n{how}"


def file_lines(files: list[FileRef] | None) -> list[Line]:
    return [("file", "dim", f"{f.name} ({f.size:,} bytes, files/{f.digest})") for f in files or ()]


def backlog_lines(backlog: Backlog, request_id: str | None = None, *, ended: bool = False) -> list[Line]:
    """With `request_id`, decisions on other requests are left out."""
    unjudged = "was never judged" if ended else "waits for a worker"
    return [
        *(
            ("sent", "yellow", f"{described(decision)} {unjudged}")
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


def context_text(context: Mapping[str, object]) -> str:
    return " ".join(f"{name}={v if isinstance(v, str) else compact_json(v)}" for name, v in context.items())


def _late_report(finding: Finding, width: int) -> list[Line]:
    told = (
        f"Attempt {finding.attempt} reported: {finding.status.replace('_', ' ')} {clip(finding.text, width)}"
    )
    alarm = ("ALARM", "bold red", f"This contradicts what was said: {finding.contradicts}")
    return [("late", "yellow", told), *([alarm] if finding.contradicts else [])]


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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spend_text(spend: Spend) -> str:
    usage = spend.usage
    cache = {"cached": usage.cached_tokens, "written to cache": usage.cache_write_tokens}
    cached = "".join(f", {tokens:,} {how}" for how, tokens in cache.items() if tokens)
    lost = f"; usage lost for {counted(spend.lost_attempts, 'attempt')}" if spend.lost_attempts else ""
    tokens = f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out"
    return f"{tokens}; cost {dollars(spend.cost)}{lost}"


def result_text(result: Result) -> str:
    counts = {"step": result.steps, "call": len(result.calls), "error": result.errors}
    listed = ", ".join(counted(count, noun) for noun, count in counts.items())
    return f"{result.stopped}: {listed}; {spend_text(result.spend)}"
