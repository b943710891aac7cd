"""How the work on a message ended."""

from typing import NamedTuple

from toolbridge.records.runs import Result, Stopped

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
    "deadline": EndingWords("Past deadline", "Stopped at the deadline"),
    "refused": EndingWords("Model refused", "The model refused"),
    "truncated": EndingWords("Cut off", "The answer was cut off"),
    "invalid_output": EndingWords("Invalid output", "The answer was not valid"),
    "empty": EndingWords("Empty answer", "The model gave no answer"),
    "blocked": EndingWords("Blocked", "Blocked"),
    "interrupted": EndingWords("Interrupted", "Interrupted by a newer message"),
    "failed": EndingWords("Failed", "The message failed"),
}


def result_text(result: Result) -> str:
    counts = {"step": result.steps, "call": len(result.calls), "error": result.errors}
    listed = ", ".join(counted(count, noun) for noun, count in counts.items())
    return f"{result.stopped}: {listed}; {spend_text(result.spend)}"
