"""Who has a chat, and how it changed hands."""

from typing import NamedTuple

from toolbridge.records.handoffs import Takeover, TakeoverChange
from toolbridge.records.people import Escalation
from toolbridge.records.status import Summary

from .values import Tone, utc


class ChangeWords(NamedTuple):
    title: str
    sentence: str
    tone: Tone


CHANGES: dict[TakeoverChange, ChangeWords] = {
    "asked": ChangeWords("Asked for a person", "The chat waits for a person.", "warn"),
    "escalated": ChangeWords("Escalated", "The chat still waits for a person.", "warn"),
    "taken": ChangeWords("Taken over", "The agent has stopped, and a person has the chat.", "strong"),
    "passed": ChangeWords("Taken over", "The chat was passed on.", "strong"),
    "returned": ChangeWords("Put back in the inbox", "The chat waits for another person.", "warn"),
    "lapsed": ChangeWords("Left unattended", "The chat is back in the inbox.", "warn"),
    "expired": ChangeWords("Nobody took it", "Nobody took the chat in time, so the agent goes on.", "warn"),
    "released": ChangeWords("Handed back", "The agent has the chat again.", "strong"),
}


def escalation_text(step: Escalation) -> str:
    return f"It goes to {' and '.join(step.groups)} too." if step.groups else "People are told again."


def takeover_badge(takeover: Takeover) -> tuple[str, Tone]:
    if takeover.state == "waiting":
        return "Needs a person", "warn"
    return ("With staff", "info") if takeover.state == "held" else ("Being taken over", "warn")


def takeover_text(takeover: Takeover) -> str:
    until = utc(takeover.expires_at) if takeover.expires_at else ""
    if takeover.state == "stopping":
        return f"{takeover.holder} is taking it over, once the agent's calls have ended."
    if takeover.state == "held":
        return f"{takeover.holder} has it. If they do nothing until {until}, it goes back to the inbox."
    return f"It waits for {' or '.join(takeover.groups or ['a person'])} until {until}."


def holder_text(run: Summary) -> str:
    """For a list's column: the first agent, and whoever has the run now."""
    person = (run.takeover.holder or "(inbox)") if run.takeover else None
    return " → ".join(filter(None, [run.agent, run.handed_to, person]))
