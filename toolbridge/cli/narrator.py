"""Telling a run's story in a terminal, and offering to decide its requests there."""

import shlex
from collections.abc import Awaitable, Callable
from contextlib import ExitStack

from rich.live import Live

from toolbridge.client.run import Run
from toolbridge.errors import DecisionRefused, Unreachable
from toolbridge.records.decisions import Request
from toolbridge.records.events import Event
from toolbridge.records.runs import Result
from toolbridge.records.text import clip, compact_json
from toolbridge.records.usage import Spend, dollars

from .common import ask, console, interactive, say, text

OnRequest = Callable[[Run, Request], Awaitable[None]]
Line = tuple[str, str, str]  # a label, its style, and the text beside it


def lines(event: Event, *, width: int) -> list[Line]:
    """`width` caps arguments and results; what a reviewer must read is never cut."""
    match event:
        case Event(kind="message"):
            return [("user", "bold", event.text)]
        case Event(kind="turn"):
            made = [
                (f"step {event.step}", "cyan", clip(f"{c.name} {c.arguments}", width))
                for c in event.calls or ()
            ]
            return [*([("agent", "bold green", event.text)] if event.text else []), *made]
        case Event(kind="request", request=Request() as request):
            return request_lines(request)
        case Event(kind="settled"):
            return [("decided", "magenta", event.text)]
        case Event(verdict=verdict) if verdict and verdict.status != "settled":
            who = f"{verdict.decision.by}: " if verdict.decision else ""
            return [(verdict.status, "magenta", who + verdict.message)]
        case Event(attempt=attempt) if attempt and attempt.status not in ("ok", "refused"):
            return [("attempt", "yellow", attempt.detail)]
        case Event(finding=finding) if finding:
            return [("checked", "yellow", f"{finding.status.replace('_', ' ')} {clip(finding.text, width)}")]
        case Event(call=call) if call:
            return [
                (
                    call.outcome or "",
                    "red" if call.is_error else "dim",
                    clip(f"{call.tool}: {call.result}", width),
                )
            ]
        case Event(kind="retry" | "notice" | "compacted" | "stalled" | "ended"):
            return [({"retry": "model"}.get(event.kind, event.kind), "yellow", event.text)]
    return []


def request_lines(request: Request) -> list[Line]:
    quorum = f" It takes {request.quorum} people." if request.quorum > 1 else ""
    heading = "approve?" if request.kind == "approval" else "in doubt"
    return [
        (heading, "bold magenta", request.preview + quorum),
        ("", "", f"{request.tool} {compact_json(request.args)}"),
        *([("", "", request.doubt)] if request.doubt else []),
    ]


def print_line(line: Line, *, prefix: str = "", stderr: bool = False) -> None:
    label, style, said = line
    # Indented, so that a line break in someone's text cannot pass for a line of ours.
    indented = said.replace("\r\n", "\n").replace("\n", "\n" + " " * (len(prefix) + 11))
    say((prefix, "dim"), (f"{label:>9}  ", style), indented, stderr=stderr)


def spend_text(spend: Spend) -> str:
    usage = spend.usage
    parts = [
        f"{usage.input_tokens:,} tokens in, {usage.cached_tokens:,} cached, "
        f"{usage.cache_write_tokens:,} written to cache, {usage.output_tokens:,} out",
        f"cost {dollars(spend.cost)}",
    ]
    if spend.lost_attempts:
        parts.append(f"usage lost for {spend.lost_attempts} attempt(s)")
    return "; ".join(parts)


def result_text(result: Result) -> str:
    counts = f"{result.steps} step(s), {len(result.calls)} call(s), {result.errors} error(s)"
    return f"{result.stopped}: {counts}; {spend_text(result.spend)}"


class Narrator:
    def __init__(self, run: Run, on_request: OnRequest, *, stderr: bool = False, echo: bool = True) -> None:
        self._run, self._on_request, self._stderr, self._echo = run, on_request, stderr, echo
        self.position = 0

    async def follow(self, *, until_answer: bool = False, past: bool = False) -> None:
        """Print events as they happen. With `past`, print only those that already have."""
        screen = console(stderr=self._stderr)
        with ExitStack() as writing:
            live: Live | None = None
            async for event in self._run.events(self.position, follow=not past):
                if event.kind == "text":
                    if screen.is_terminal:
                        live = live or writing.enter_context(Live(console=screen, transient=True))
                        live.update(text((f"{'agent':>9}  ", "bold green"), event.text), refresh=True)
                    continue
                writing.close()  # what was written so far gives way to the whole turn, or to its retry
                live = None
                if event.kind == "stalled" and self.position == 0 and not past:
                    raise Unreachable(
                        f"{event.text} The run is kept and will start then: "
                        f"toolbridge show --follow {shlex.quote(self._run.id)}"
                    )
                self.position = self.position if event.seq is None else event.seq + 1
                if event.kind != "message" or self._echo or past:
                    for line in lines(event, width=160):
                        print_line(line, stderr=self._stderr)
                if event.kind == "request" and event.request and await self._is_open(event.request):
                    await self._on_request(self._run, event.request)
                if until_answer and event.kind == "answer":
                    return

    async def _is_open(self, request: Request) -> bool:
        return any(open.id == request.id for open in (await self._run.status()).requests)


def how_to_decide(request: Request) -> str:
    target = f"{request.id} --run {shlex.quote(request.workflow_id)}"
    if request.kind == "approval":
        return f"Waiting for: toolbridge approve {target}  (or deny)"
    return f"Waiting for: toolbridge resolve {target} --happened  (or --not-happened)"


def offer(by: str, *, stderr: bool = False) -> OnRequest:
    """Ask on a terminal; elsewhere, say which command decides."""

    async def on_request(run: Run, request: Request) -> None:
        approval = request.kind == "approval"
        question = (
            f"{'Approve' if approval else 'Did it happen'}? [y]es, [n]o, or Enter to leave it to others: "
        )
        answer = (ask(question) or "").lower() if interactive() and not stderr else ""
        settled = False
        try:
            if answer in ("y", "yes", "n", "no"):
                if not approval:
                    verdict = await run.resolve(request.id, by=by, happened=answer[0] == "y")
                elif answer[0] == "y":
                    verdict = await run.approve(request.id, by=by)
                else:
                    verdict = await run.deny(
                        request.id, by=by, reason=ask("Why? The agent reads this: ") or None
                    )
                settled = verdict.status == "settled"
        except DecisionRefused as refusal:
            return print_line(("refused", "red", str(refusal)))
        if not settled:
            print_line(("", "", how_to_decide(request)), stderr=stderr)
        return None

    return on_request
