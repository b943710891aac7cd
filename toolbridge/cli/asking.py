"""Deciding a request in the terminal that shows it."""

import asyncio
import sys
import termios

from toolbridge.client.run import Run
from toolbridge.errors import DecisionRefused
from toolbridge.records.decisions import Request, Verdict

from .common import interactive, reviewer, say
from .lines import how_to_decide, print_line
from .narrator import OnRequest

_QUESTIONS = {
    "approval": "Approve? [y]es, [n]o, or Enter to leave it to others: ",
    "in_doubt": "Did it happen? [y]es, [n]o (it runs again), or Enter to leave it to others: ",
}
_ANSWERS = {"y": True, "yes": True, "n": False, "no": False, "": None}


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
            verdict = await _decide(run, request, reviewer(by)) if interactive() and not stderr else None
        except DecisionRefused as refusal:
            print_line(("refused", "red", str(refusal)))
            verdict = None
        if verdict and verdict.status == "unconfirmed":
            say(verdict.message)
        elif not (verdict and verdict.status == "settled"):
            say(how_to_decide(request), stderr=stderr)

    return on_request


async def _decide(run: Run, request: Request, by: str) -> Verdict | None:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the request was shown is no answer
    while (answer := (await ask(_QUESTIONS[request.kind]) or "").lower()) not in _ANSWERS:
        pass
    if (yes := _ANSWERS[answer]) is None:
        return None
    if request.kind == "in_doubt":
        return await run.resolve(request.id, by=by, happened=yes)
    if yes:
        return await run.approve(request.id, by=by)
    return await run.deny(request.id, by=by, reason=await ask("Why? The agent reads this: ") or None)
