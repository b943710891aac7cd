"""A run's events, each with a heading and a sentence."""

import sys
from typing import NamedTuple

from toolbridge.records.calls import RAISED, Call, Finding
from toolbridge.records.decisions import Verdict
from toolbridge.records.events import ABANDONED, EndedEvent, Event
from toolbridge.records.runs import Result
from toolbridge.records.text import clip

from .endings import ENDINGS
from .handoffs import CHANGES
from .requests import KINDS, wait_text
from .values import Tone


class EventWords(NamedTuple):
    label: str
    """For a terminal's margin, so up to nine characters."""
    title: str
    """For a page."""
    tone: Tone
    text: str
    by: str | None = None
    """The person whose act it was."""


_FAILED_ATTEMPTS = {
    "refused": "The tool refused",
    "not_started": "An attempt did not start",
    "no_worker": "No worker took it",
    "unknown": "An attempt gave no result",
    "reset": "Held back after a reset",
}
_OUTCOMES = {
    "ok": "Done",
    "error": "Failed",
    "invalid": "Invalid call",
    "denied": "Denied",
    "expired": "Expired",
    "stopped": "Stopped",
    "undone": "Undone",
}
_CHECKS = {
    "happened": "it happened",
    "not_happened": "no trace of it",
    "unknown": "no answer",
    "undone": "it was undone",
}
_LATE_REPORTS = {"happened": "it happened", "not_happened": "it did not happen", "unknown": "no result"}


def event_words(event: Event, width: int = sys.maxsize) -> EventWords | None:
    """`None` if the event that follows says the same. `width` caps what a tool returned."""
    match event.kind:
        case "message":
            return EventWords("user", "Message", "info", event.text)
        case "seeded":
            return EventWords("earlier", f"Earlier, from the {event.role}", "", event.text)
        case "turn" if event.cut_off:
            return EventWords("agent", f"Step {event.step}, cut off", "strong", event.text)
        case "turn" | "text":
            return EventWords("agent", f"Step {event.step}", "strong", event.text)
        case "retry" if event.text == ABANDONED:
            return EventWords("model", "The model was stopped", "", "Its turn was no longer wanted.")
        case "retry":
            return EventWords("model", "A request to the model failed", "warn", event.text)
        case "request":
            kind = KINDS[event.request.kind]
            return EventWords(kind.label, kind.asked, "warn", event.request.preview)
        case "escalated":
            return EventWords("escalated", "Escalated", "warn", event.text)
        case "decision":
            return _decision(event.verdict)
        case "settled":
            return EventWords("decided", "Settled", "strong", event.text)
        case "pending":
            return EventWords("waiting", "Waiting for a callback", "info", wait_text(event.wait))
        case "completion" if event.verdict.status == "refused":
            return EventWords("callback", "Refused a completion", "", event.verdict.message)
        case "completion":
            return EventWords("callback", "Completed", "good", event.verdict.message)
        case "child":
            return EventWords(
                "child", f"Handed to {event.text}", "strong", f"{event.text} runs as {event.child}"
            )
        case "transfer":
            said = f"{event.agent} has the conversation now. {event.text}".rstrip()
            return EventWords("transfer", f"Transferred to {event.agent}", "strong", said)
        case "takeover":
            change = CHANGES[event.change]
            return EventWords(
                "takeover", change.title, change.tone, f"{change.sentence} {event.text}".rstrip(), event.by
            )
        case "staff":
            return EventWords("staff", "Reply", "good", event.text, event.by)
        case "attempt" if event.attempt.status == "refused" and event.attempt.detail.startswith(RAISED):
            return EventWords("attempt", "The tool failed", "bad", event.attempt.detail)
        case "attempt":
            title = _FAILED_ATTEMPTS.get(event.attempt.status)
            return EventWords("attempt", title, "warn", event.attempt.detail) if title else None
        case "finding":
            return _finding(event.finding, width)
        case "call":
            return _call(event.call, width)
        case "answer":
            return _answer(event.result)
        case "ended":
            return _ended(event)
        case "compacted":
            return EventWords("compacted", "Conversation shortened", "", event.text)
        case "stalled":
            return EventWords("stalled", "Waiting for a worker", "warn", event.text)
        case "notice":
            return EventWords("notice", "Notice", "", event.text)


def _decision(verdict: Verdict) -> EventWords | None:
    by = verdict.decision.by if verdict.decision else None
    if verdict.status == "refused":
        return EventWords("refused", "Refused a decision", "", verdict.message, by)
    return (
        None
        if verdict.status == "settled"
        else EventWords(verdict.status, "Vote", "good", verdict.message, by)
    )


def _finding(finding: Finding, width: int) -> EventWords:
    if finding.attempt:
        label, title = "late", f"Attempt {finding.attempt} reported late: {_LATE_REPORTS[finding.status]}"
        tone: Tone = "bad" if finding.contradicts else "good"
    else:
        label, title, tone = "checked", f"Checked: {_CHECKS[finding.status]}", "warn"
    return EventWords(label, title, tone, f"{title}. {clip(finding.text, width)}".rstrip())


def contradiction(finding: Finding) -> str:
    return f"This contradicts what was said. Check the outside system. {finding.contradicts}"


def _call(call: Call, width: int) -> EventWords:
    outcome, text = call.outcome or "", clip(f"{call.tool}: {call.result}", width)
    title = _OUTCOMES.get(outcome, outcome.capitalize())
    if call.key_held and call.is_error:
        title = "Refused by its key"
    elif call.repeats:
        title = "A repeat, not run again"
    return EventWords(outcome, title, "bad" if call.is_error else "good", text)


def _answer(result: Result) -> EventWords:
    """The answer itself is the text of the turn before it."""
    ending = ENDINGS[result.stopped or "done"]
    if result.stopped == "blocked":
        return EventWords("blocked", ending.title, ending.tone, result.text)
    return EventWords(
        "failed" if result.failure else "stopped", ending.title, ending.tone, result.failure or ""
    )


def _ended(event: EndedEvent) -> EventWords:
    by_person = "Terminated" if event.ending == "terminated" else "Cancelled"
    return EventWords(
        "ended", by_person if event.by else "Ended without an answer", "bad", event.text, event.by
    )
