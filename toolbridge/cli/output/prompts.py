"""Deciding a request in the terminal that shows it."""

import asyncio
import sys
import termios
from typing import Any

from toolbridge.cli.common import decider
from toolbridge.client.run import Run
from toolbridge.errors import DecisionRefused, ToolbridgeError
from toolbridge.presentation.decisions import if_approved, if_voted_for
from toolbridge.presentation.requests import any_of
from toolbridge.records.base import Arguments
from toolbridge.records.decisions import Request, Verdict
from toolbridge.records.runs import Preview
from toolbridge.records.text import compact_json, visible

from .lines import backlog_lines, how_to_decide, print_line
from .live import OnRequest
from .terminal import interactive, say

_QUESTIONS = {
    "approval": "Approve? [y]es, [n]o, [e]dit, or Enter to leave it to others: ",
    "in_doubt": "Did it happen? [y]es, [n]o, or Enter to leave it to others: ",
}
_ANSWERS = {"y": "y", "yes": "y", "n": "n", "no": "n", "": ""}
_EDIT = {"e": "e", "edit": "e"}


async def ask(question: str) -> str | None:
    """A line from the terminal, or `None` at its end. Unlike `input`, it can be cancelled."""
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    print(question, end="", flush=True)
    loop.add_reader(sys.stdin, typed.set)
    line = ""
    try:
        await typed.wait()
        line = sys.stdin.readline()
    finally:
        loop.remove_reader(sys.stdin)
        if not line:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # half an answer must not go to the next reader
            print()
    return line.strip() if line else None


def offer(by: str | None, *, stderr: bool = False) -> OnRequest:
    """Ask on a terminal; elsewhere, say which command decides."""

    async def on_request(run: Run, request: Request) -> None:
        try:
            verdict = await _decide(run, request, decider(by)) if interactive() and not stderr else None
        except DecisionRefused as refusal:
            print_line(("refused", "red", str(refusal)))
            verdict = None
        if verdict and verdict.status == "unconfirmed":
            say(verdict.message)
        elif not (verdict and verdict.status == "settled"):
            say(how_to_decide(request), stderr=stderr)

    return on_request


async def _decide(run: Run, request: Request, who: dict[str, Any]) -> Verdict | None:
    status = await run.status()
    request = next((now for now in status.requests if now.id == request.id), request)  # with its votes
    if barred := request.why_not(**who):
        raise DecisionRefused(barred)
    for line in backlog_lines(status.backlog, request.id):
        print_line(line)
    print_line(("if yes" if request.kind == "approval" else "if no", "dim", if_voted_for(request, status)))
    while True:
        answer = await _choose(
            _QUESTIONS[request.kind], _ANSWERS | (_EDIT if request.kind == "approval" else {})
        )
        if not answer:
            return None
        if request.kind == "in_doubt":
            return await run.resolve(request.id, **who, happened=answer == "y")
        if answer == "y":
            return await run.approve(request.id, **who)
        if answer == "n":
            return await run.deny(request.id, **who, reason=await ask("Why? The agent reads this: ") or None)
        try:
            args = await _edited(request)
            if seen := await confirmed(await run.preview(request.id, args=args)):
                return await run.approve(request.id, **who, args=args, seen=seen)
        except ToolbridgeError as fault:
            print_line(("refused", "red", str(fault)))


async def _choose(question: str, answers: dict[str, str]) -> str:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question was shown is no answer
    while (answer := (await ask(question) or "").lower()) not in answers:
        pass
    return answers[answer]


async def _edited(request: Request) -> Arguments:
    """The console's edit form, a field at a time."""
    from toolbridge.console.forms.edit import Change, edited, form_fields
    from toolbridge.console.forms.validation import require_fit

    changes = []
    for field in form_fields(request.args, request.args_schema):
        among = f" ({', '.join(field.choices.values())})" if field.choices else ""
        now = field.choices.get(field.text) or " ".join(field.text.split())
        if typed := await ask(visible(f"{'.'.join(field.path)}{among} [{now}]: ")):
            value = next((value for value, label in field.choices.items() if label == typed), None)
            written_as = "text" if field.choices and value is None else field.written_as
            changes.append(Change(path=list(field.path), written_as=written_as, value=value or typed))
    args = edited(compact_json(request.args), changes)
    require_fit(args, request.args_schema or {}, [tuple(change.path) for change in changes])
    return args


def print_preview(preview: Preview) -> None:
    print_line(("edited", "bold magenta", preview.text))
    print_line(("", "", compact_json(preview.args)))
    if preview.groups:
        print_line(("for", "dim", any_of(preview.groups)))
    print_line(("", "", if_approved(0, preview.quorum)))


async def confirmed(preview: Preview) -> str | None:
    """What to send as `seen`, if the person agrees to the preview."""
    print_preview(preview)
    return preview.seen if await _choose("Approve this edit? [y]es or [n]o: ", _ANSWERS) == "y" else None
