"""What was taken to be the outcome of lost attempts, so that a late report can be held against it."""

from toolbridge.records import limits
from toolbridge.records.calls import Finding
from toolbridge.records.state import OpenCall, Ruling, State
from toolbridge.records.tasks import LateReport
from toolbridge.records.text import clip
from toolbridge.workflows.journal import remember

from . import reset

BEGAN = ("ok", "pending")
"""What an attempt reports if it did something."""


def rests_on(state: State, call: OpenCall, attempt: int) -> bool:
    """The call is in doubt only because this attempt was lost."""
    other_causes = reset.found_by_attempt(call) or reset.may_have_run_before(state, call)
    return call.lost == [attempt] and not other_causes


def note(state: State, call: OpenCall, words: str, *, happened: bool) -> None:
    for attempt in call.lost or ():
        if not happened or rests_on(state, call, attempt):  # else it may be another attempt that happened
            state.rulings = state.rulings or {}
            ruling = Ruling(happened=happened, words=words, waited=bool(call.wait) or None)
            remember(state.rulings, f"{call.record.id}/{attempt}", ruling, most=200)


def finding_of(state: State, late: LateReport, doubters: list[str]) -> Finding:
    """`doubters` have voted, short of a quorum, that the call did not happen."""
    happened = late.report.status in BEGAN
    ruling = (state.rulings or {}).get(f"{late.call_id}/{late.attempt}")
    if doubters:
        ruling = Ruling(happened=False, words=f"{' and '.join(doubters)} said that it did not happen.")
    return Finding(
        status="unknown" if late.report.status == "pending" else "happened" if happened else "not_happened",
        text=clip(late.report.text, limits.NOTE_CHARS),
        attempt=late.attempt,
        contradicts=ruling.words if ruling and ruling.happened != happened else None,
    )
