"""How the work on a message ended."""

from typing import NamedTuple

from toolbridge.records.runs import Result, Stopped
from toolbridge.records.status import RunState, Status, Summary

from .handoffs import takeover_badge
from .values import Tone, counted, spend_text


class EndingWords(NamedTuple):
    badge: str
    """For a list of runs, and its filter."""
    title: str
    tone: Tone = "warn"


ENDINGS: dict[Stopped, EndingWords] = {
    "done": EndingWords("Done", "Answered", "good"),
    "max_steps": EndingWords("Step limit", "Stopped at the limit on steps"),
    "max_cost": EndingWords("Cost limit", "Stopped at the limit on cost"),
    "budget": EndingWords("Over budget", "Stopped, since a budget is used up"),
    "deadline": EndingWords("Past deadline", "Stopped at the deadline"),
    "refused": EndingWords("Model refused", "The model refused"),
    "truncated": EndingWords("Cut off", "The answer was cut off"),
    "invalid_output": EndingWords("Invalid output", "The answer was not valid"),
    "empty": EndingWords("Empty answer", "The model gave no answer"),
    "blocked": EndingWords("Blocked", "Blocked"),
    "interrupted": EndingWords("Interrupted", "Interrupted by a newer message"),
    "failed": EndingWords("Failed", "The message failed", "bad"),
}


STATES: dict[RunState, Tone] = {
    "running": "info",
    "waiting": "warn",
    "completed": "good",
    "failed": "bad",
    "cancelled": "",
    "terminated": "bad",
}


def state_badges(run: Summary) -> list[tuple[str, Tone]]:
    """The run's state and, if its latest message got no answer, why. The filters find it by either."""
    backlog = run.backlog if isinstance(run, Status) and not run.closed_at else None
    if run.state == "completed" and run.stopped == "failed":
        return [("Failed", "bad")]
    state: tuple[str, Tone] = run.state.capitalize(), STATES[run.state]
    if backlog and (backlog.cancelled_by or backlog.closing):
        state = "Cancelling" if backlog.cancelled_by else "Ending", "warn"
    elif run.takeover:
        state = takeover_badge(run.takeover)
    elif run.chat and run.state == "running":
        state = "Open chat", "info"
    if run.stopped in (None, "done"):
        return [state]
    ending = ENDINGS[run.stopped or "done"]
    return [(state[0], "" if run.closed_at else state[1]), (ending.badge, ending.tone)]


def state_text(run: Summary) -> str:
    """In the words that the command line's filters take."""
    return f"{run.state}, {run.stopped}" if run.stopped and not run.closed_at else run.stopped or run.state


def result_text(result: Result) -> str:
    counts = {"step": result.steps, "call": len(result.calls), "error": result.errors}
    listed = ", ".join(counted(count, noun) for noun, count in counts.items())
    return f"{result.stopped}: {listed}; {spend_text(result.spend)}"
