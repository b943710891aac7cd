"""The released handlers for attempts, callbacks and doubts."""

from datetime import timedelta

from toolbridge.records import limits
from toolbridge.records.base import digest
from toolbridge.records.callbacks import Completion, Wait
from toolbridge.records.calls import HALTS, Attempt, Finding, Policy
from toolbridge.records.tasks import LateReport, Report
from toolbridge.records.text import clip
from toolbridge.workflows.compat import Change

from . import children, rules
from .moves import Moves
from .records import Postponed, Stage, Tick

_MOST_UNCOUNTED_ATTEMPTS = 20
_NOTE_CHARS = 300


def start_if_due(moves: Moves, tick: Tick) -> None:
    call, now = moves.call, moves.now()
    if call.account:  # a child is never started again
        children.conclude(moves)
        return
    if take_evidence(moves, tick) or moves.stop_if_halted() or not moves.due:
        return
    if call.unknown_since and call.first_try_at and now >= call.first_try_at + rules.KEY_LIFETIME:
        moves.find_out()
    elif call.holding == "claimed":
        moves.enter(Stage.MARKING)
    else:
        call.tries += 1
        call.first_try_at = call.first_try_at or now
        moves.enter(Stage.RUNNING)


def reported(moves: Moves, report: Report) -> None:
    call = moves.call
    if (
        call.completion
        and not moves.expects_callback
        and report.status not in ("pending", "unknown", "reset")
    ):
        call.completion = None
        moves.note("The completion was set aside, since the tool did not wait for one.")
    if report.stricter and moves.journal.format.has(Change.STRICTER):
        return _check_again(moves, report.stricter, report.unproved or [])
    _record(moves, report)
    call.reset = report.reset or call.reset
    call.tries -= report.status == "reset"
    if moves.policy.effect != "read":
        if report.status == "unknown" and not moves.policy.agent:  # whose attempt does nothing
            call.lost = [*(call.lost or ()), len(call.record.attempts)]
            moves.lose_track(may_be_running=not report.tool_ended)
        if rules.found_by_attempt(call):
            moves.lose_track(may_be_running=True)
    return _follow_up(moves, report)


def _record(moves: Moves, report: Report) -> None:
    detail = report.detail or ("" if report.status == "ok" else report.text)
    attempt = Attempt(
        status=report.status,
        detail=clip(detail, limits.NOTE_CHARS),
        started_at=moves.call.entered_at,
        ended_at=moves.now(),
    )
    moves.record.attempts.append(attempt)
    moves.journal.add("attempt", call_id=moves.record.id, attempt=attempt)


def _follow_up(moves: Moves, report: Report) -> None:
    tries, status = moves.call.tries, report.status
    moves.heed_guard(report.blocked)
    repeatable = status == "not_started" or (status == "unknown" and moves.policy.effect != "once")
    if status == "ok":
        moves.record.files = report.files if report.files and moves.journal.format.has(Change.FILES) else None
        moves.end("ok", report.text)
    elif status == "pending" and moves.policy.agent:
        children.begin(moves)
    elif status == "pending":
        _await_callback(moves, report)
    elif moves.call.completion and moves.expects_callback:
        moves.enter(Stage.ACCEPTING)
    elif repeatable and (tries < moves.policy.attempts or moves.journal.halt):
        moves.enter(Stage.READY, until=moves.now() + timedelta(seconds=min(2 ** (tries - 2), 60)))
    else:
        moves.give_up("error", report.text)


def _await_callback(moves: Moves, report: Report) -> None:
    journal, record = moves.journal, moves.record
    moves.call.wait = wait = Wait(
        workflow_id=journal.workflow_id,
        call_id=record.id,
        tool=record.tool,
        note=clip(report.text, _NOTE_CHARS),
        until=moves.now() + (report.wait or timedelta(0)),
    )
    moves.enter(Stage.AWAITING_CALLBACK, until=wait.until)
    journal.add("pending", call_id=record.id, wait=wait)


def _check_again(moves: Moves, declared: Policy, unproved: list[str]) -> None:
    """The tool's worker began nothing, since a deploy may have raised the gate or added `remember`."""
    call = moves.call
    call.tries, call.first_try_at = call.tries - 1, None
    if declared.remember and (call.key_tree or not call.holding):
        call.key_tree = None
        call.policy = moves.policy.model_copy(update={"remember": declared.remember})
        call.holding = "claimed"  # marking the key claims it too
    if unproved and call.grant:
        moves.note(f"The tool's worker found no trusted signature by {' or '.join(unproved)}.")
        call.grant.by = [name for name in call.grant.by if name not in unproved]
    moves.enter_gate()


def postponed(moves: Moves, given: Postponed) -> None:
    """It uses up neither the attempts nor the approval."""
    assert moves.call.first_try_at is not None
    waited = moves.now() - moves.call.first_try_at
    moves.call.tries -= 1
    moves.note(f"{moves.record.tool} has not started. {given.why}")
    if waited < rules.KEY_LIFETIME:
        pause = min(max(waited, timedelta(seconds=1)), timedelta(minutes=1))
        moves.enter(Stage.READY, until=moves.now() + pause)
    else:
        moves.give_up("error", "Not run: no worker could read it.")


def reported_late(moves: Moves, late: LateReport) -> None:
    """It can come before the run has heard that the attempt was lost, so a later tick acts on it."""
    call, record = moves.call, moves.record
    doubters = moves.request.votes if call.stage is Stage.IN_DOUBT else []
    moves.add_finding(rules.finding_of(moves.state, late, doubters))
    tried = record.attempts or call.stage is Stage.RUNNING
    if not tried or record.outcome or moves.policy.agent or late.args_digest != digest(record.arguments):
        return
    if late.report.status in rules.BEGAN:
        call.late, call.unknown_since = late, moves.now()
    elif call.late is None:
        call.late = late


def take_evidence(moves: Moves, _: Tick) -> bool:
    """Act on a completion or a late report, if the call holds one that settles anything."""
    call = moves.call
    if call.completion and moves.expects_callback:
        if call.request:
            moves.settle_request("It was withdrawn: its callback has come.")
        moves.enter(Stage.ACCEPTING)
        return True
    late, call.late = call.late, None
    began = late is not None and late.report.status in rules.BEGAN
    if late is None or not (began or (not call.wait and rules.rests_on(moves.state, call, late.attempt))):
        return False
    if call.request:
        moves.settle_request("It was withdrawn: the worker has reported the outcome.")
    if not began:
        moves.clear_doubt(asked_at=moves.now())
    if late.report.status == "not_started":  # the worker was too busy, which must not use up an approval
        call.tries = max(call.tries - (len(call.record.attempts) < _MOST_UNCOUNTED_ATTEMPTS), 0)
        if call.stage is Stage.READY:
            return False
    _follow_up(moves, late.report)
    return True


_AUDITED = 20  # for each call; the run's events hold every one


def completed(moves: Moves, completion: Completion) -> None:
    """It can come before the tool has returned, so a later tick acts on it."""
    call, record = moves.call, moves.record
    if record.outcome:
        verdict = rules.refuse_as_not_open(moves.journal, completion)
    else:
        status, why = _judged(moves, completion)
        verdict = rules.record_completion(moves.journal, completion, status, why)
        call.completion = call.completion if status == "refused" else completion
        if status == "settled" and completion.error is None and moves.policy.effect != "read":
            call.unknown_since = moves.now()  # so that nothing can end it as a failure first
    if len(record.completions or ()) < _AUDITED or verdict.status != "refused":
        record.completions = [*(record.completions or ()), verdict]


def _judged(moves: Moves, completion: Completion) -> tuple[rules.Status, str]:
    call, sender = moves.call, rules.sender(completion)
    said = f"{sender} {'gave its result' if completion.error is None else 'said that nothing happened'}"
    if call.completion:
        return "refused", f"{said}, but the call was already completed."
    if moves.expects_callback:
        return "settled", f"{said}."
    if call.stage is Stage.RUNNING and not moves.policy.agent:
        return "counted", f"{said}. That is kept until the tool returns."
    return "refused", f"{said}, but the call has not begun, or waits for no callback."


def keep_waiting_for_callback(moves: Moves, tick: Tick) -> None:
    halt = moves.journal.halt
    if take_evidence(moves, tick) or not (halt or moves.due):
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


def reconciled(moves: Moves, finding: Finding) -> None:
    found = finding.status == "happened"
    text = "" if found and rules.is_anothers_effect(moves.journal, moves.call) else finding.text
    moves.add_finding(noted := finding.model_copy(update={"text": clip(text, limits.NOTE_CHARS)}))
    if found:
        happened(moves, "A check found that it happened.", finding.text)
    elif finding.status == "unknown":
        moves.ask_whether_it_happened(f"Checking gave no answer: {noted.text}")
    elif moves.policy.settle is None or moves.call.wait:
        moves.ask_whether_it_happened("A check found no trace of it, but it may still be on its way.")
    elif rules.hides_from_reconcile(moves.state, moves.call):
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
    rules.note(moves.state, call, "A check found no trace of it.", happened=False)
    if call.tries < moves.policy.attempts:
        return moves.resume(asked_at=asked_at)
    moves.clear_doubt(asked_at=asked_at)
    return moves.end("error", f"It failed {call.tries} times, and a check shows that it had no effect.")


def check_again_if_due(moves: Moves, tick: Tick) -> None:
    if not take_evidence(moves, tick) and moves.due:
        moves.enter(Stage.RECONCILING)


def keep_doubting(moves: Moves, tick: Tick) -> None:
    if not take_evidence(moves, tick):
        moves.escalate_if_due()


def happened(moves: Moves, words: str, result: str) -> None:
    rules.note(moves.state, moves.call, words, happened=True)
    account = moves.call.account
    moves.end("ok", f"{account.text}\n{result}" if account else result)


def said_not_to_have_happened(moves: Moves, words: str) -> None:
    """People can only have looked so far, so nothing runs while the lost attempt may still land."""
    call = moves.call
    rules.note(moves.state, call, words, happened=False)
    call.tries = 0
    if (
        call.may_land_until
        and moves.now() < call.may_land_until
        and moves.journal.format.has(Change.WAITING_OUT)
    ):
        moves.enter(Stage.WAITING_OUT, until=call.may_land_until)
    else:
        moves.resume(asked_at=call.entered_at)


def resume_if_due(moves: Moves, tick: Tick) -> None:
    if not take_evidence(moves, tick) and moves.due:
        moves.resume(asked_at=moves.record.requests[-1].opened_at)
