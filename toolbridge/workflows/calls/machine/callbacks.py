"""A call whose tool has returned `Pending`, from then until its completion or the end of its wait."""

from toolbridge.records.callbacks import Completion
from toolbridge.records.state import Stage
from toolbridge.records.tasks import Report
from toolbridge.workflows.calls import completions
from toolbridge.workflows.calls.approval import Status
from toolbridge.workflows.calls.inputs import Tick

from .attempts import take_news
from .moves import HALTS, Moves

_AUDITED = 20  # for each call; the run's events hold every one


def completed(moves: Moves, completion: Completion) -> None:
    """It can come before the tool has returned, so a later tick acts on it."""
    call, record = moves.call, moves.record
    if record.outcome:
        verdict = completions.refuse_as_not_open(moves.journal, completion)
    else:
        status, why = _judged(moves, completion)
        verdict = completions.record_completion(moves.journal, completion, status, why)
        call.completion = call.completion if status == "refused" else completion
        if status == "settled" and completion.error is None and moves.policy.effect != "read":
            call.unknown_since = moves.now()  # so that nothing can end it as a failure first
    if len(record.completions or ()) < _AUDITED or verdict.status != "refused":
        record.completions = [*(record.completions or ()), verdict]


def _judged(moves: Moves, completion: Completion) -> tuple[Status, str]:
    call, sender = moves.call, completions.sender(completion)
    said = f"{sender} {'gave its result' if completion.error is None else 'said that nothing happened'}"
    if call.completion:
        return "refused", f"{said}, but the call was already completed."
    if moves.expects_callback:
        return "settled", f"{said}."
    if call.stage is Stage.RUNNING and not moves.policy.agent:
        return "counted", f"{said}. That is kept until the tool returns."
    return "refused", f"{said}, but the call has not begun, or waits for no callback."


def keep_waiting(moves: Moves, tick: Tick) -> None:
    halt = moves.journal.halt
    if take_news(moves, tick) or not (halt or moves.due):
        return
    why = f"The wait ended with no result: {HALTS[halt] if halt else 'it timed out'}."
    if moves.policy.effect == "read":
        moves.end("stopped" if halt else "expired", why)
    else:
        moves.note(why)
        moves.call.lost = [*(moves.call.lost or ()), len(moves.record.attempts)]
        moves.lose_track(may_be_running=False)
        moves.find_out()


def accepted(moves: Moves, guarded: Report) -> None:
    call = moves.call
    assert call.completion is not None
    happened, call.completion = call.completion.error is None, None
    moves.heed_guard(guarded.blocked)
    if happened:
        return moves.end("ok", guarded.text)
    # It speaks for this call's own attempts, and not for another run's or one that a reset undid.
    if not (call.inherited or call.late or moves.may_predate_reset):
        moves.clear_doubt(asked_at=moves.now())
    return moves.give_up("error", guarded.text)
