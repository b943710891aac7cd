"""Deciding a request in the terminal that shows it."""

import asyncio
import sys
import termios
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from toolbridge.cli.common import decider
from toolbridge.client.run import Run
from toolbridge.errors import DecisionRefused, ToolbridgeError
from toolbridge.presentation.decisions import Choice, changes_since_asked, forecast, if_approved
from toolbridge.presentation.requests import any_of
from toolbridge.records.base import Arguments
from toolbridge.records.decisions import Request, Verdict
from toolbridge.records.status import Preview, Status
from toolbridge.records.text import compact_json, visible

from .lines import how_to_decide, print_line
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
    choice: Choice = "approve" if request.kind == "approval" else "not_happened"
    status, read = await run.status(), set[str]()
    while True:
        request = _as_in(status, request)
        if barred := request.why_not(**who):
            raise DecisionRefused(barred)
        for change in changes_since_asked(request, status):
            if change.id not in read:
                read.add(change.id)
                print_line((change.kind, "yellow", f"{change.heading} {change.text}".rstrip()))
        then = forecast(request, status, choice, who["by"], datetime.now(UTC), status.pauses)
        print_line(("if yes" if request.kind == "approval" else "if no", "dim", then.text))
        if (send := await _answer(run, request, who)) is None:
            return None
        status = await run.status()
        if all(change.id in read for change in changes_since_asked(_as_in(status, request), status)):
            return await send()
        print_line(("not sent", "red", "Something changed while you were deciding."))


def _as_in(status: Status, request: Request) -> Request:
    """With its latest votes."""
    return next((now for now in status.requests if now.id == request.id), request)


async def _answer(run: Run, request: Request, who: dict[str, Any]) -> Callable[[], Awaitable[Verdict]] | None:
    """The decision that the person typed, not yet sent."""
    while True:
        answer = await _choose(
            _QUESTIONS[request.kind], _ANSWERS | (_EDIT if request.kind == "approval" else {})
        )
        if not answer:
            return None
        if request.kind == "in_doubt":
            return partial(run.resolve, request.id, **who, happened=answer == "y")
        if answer == "y":
            return partial(run.approve, request.id, **who)
        if answer == "n":
            return partial(
                run.deny, request.id, **who, reason=await ask("Why? The agent reads this: ") or None
            )
        try:
            args = await _edited(request)
            if seen := await confirmed(await run.preview(request.id, args=args), who):
                return partial(run.approve, request.id, **who, args=args, seen=seen)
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
    print_line(("", "", if_approved(0, preview.quorum, paused=preview.paused)))


async def confirmed(preview: Preview, who: dict[str, Any]) -> str | None:
    """What to send as `seen`, if the person agrees to the preview."""
    if barred := preview.why_not(**who):
        raise DecisionRefused(barred)
    print_preview(preview)
    return preview.seen if await _choose("Approve this edit? [y]es or [n]o: ", _ANSWERS) == "y" else None
