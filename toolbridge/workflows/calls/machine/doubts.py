"""Learning whether a call in doubt happened, from `reconcile` or from people."""

from datetime import timedelta

from toolbridge.records import limits
from toolbridge.records.calls import Finding
from toolbridge.records.state import Stage
from toolbridge.records.text import clip
from toolbridge.workflows.calls import keys, reset, rulings
from toolbridge.workflows.calls.inputs import Tick

from .attempts import take_news
from .moves import Moves


def reconciled(moves: Moves, finding: Finding) -> None:
    found = finding.status == "happened"
    text = "" if found and keys.is_anothers_effect(moves.journal, moves.call) else finding.text
    moves.add_finding(noted := finding.model_copy(update={"text": clip(text, limits.NOTE_CHARS)}))
    if found:
        happened(moves, "A check found that it happened.", finding.text)
    elif finding.status == "unknown":
        moves.ask_whether_it_happened(f"Checking gave no answer: {noted.text}")
    elif moves.policy.settle is None or moves.call.wait:
        moves.ask_whether_it_happened("A check found no trace of it, but it may still be on its way.")
    elif reset.hides_from_reconcile(moves.state, moves.call):
        moves.ask_whether_it_happened(
            "A check found no trace of it, but it may have been done in other words."
        )
    else:
        _found_no_trace(moves, moves.policy.settle)


def _found_no_trace(moves: Moves, settle: timedelta) -> None:
    call, asked_at = moves.call, moves.call.entered_at
    assert call.unknown_since is not None
    settled_at = call.unknown_since + moves.policy.timeout + settle
    if asked_at < settled_at:  # what counts is when the question was put, not when it was answered
        return moves.enter(Stage.SETTLING, until=max(settled_at, moves.now()))
    rulings.note(moves.state, call, "A check found no trace of it.", happened=False)
    if call.tries < moves.policy.attempts:
        return moves.resume(asked_at=asked_at)
    moves.clear_doubt(asked_at=asked_at)
    return moves.end("error", f"It failed {call.tries} times, and a check shows that it had no effect.")


def check_again_if_due(moves: Moves, tick: Tick) -> None:
    if not take_news(moves, tick) and moves.due:
        moves.enter(Stage.RECONCILING)


def keep_waiting(moves: Moves, tick: Tick) -> None:
    if not take_news(moves, tick):
        moves.escalate_if_due()


def happened(moves: Moves, words: str, result: str) -> None:
    rulings.note(moves.state, moves.call, words, happened=True)
    account = moves.call.account
    moves.end("ok", f"{account.text}\n{result}" if account else result)


def said_not_to_have_happened(moves: Moves, words: str) -> None:
    """People can only have looked so far, so nothing runs while the lost attempt may still land."""
    call = moves.call
    rulings.note(moves.state, call, words, happened=False)
    call.tries = 0
    if call.may_land_until and moves.now() < call.may_land_until and moves.journal.patched("waiting-out"):
        moves.enter(Stage.WAITING_OUT, until=call.may_land_until)
    else:
        moves.resume(asked_at=call.entered_at)


def resume_if_due(moves: Moves, tick: Tick) -> None:
    if not take_news(moves, tick) and moves.due:
        moves.resume(asked_at=moves.record.requests[-1].opened_at)
