"""Starting attempts, and acting on their reports, whether those come in time or late."""

from datetime import timedelta

from toolbridge.records import limits
from toolbridge.records.base import digest
from toolbridge.records.callbacks import Wait
from toolbridge.records.calls import Attempt, Policy
from toolbridge.records.state import Stage
from toolbridge.records.tasks import LateReport, Report
from toolbridge.records.text import clip
from toolbridge.workflows.calls import reset, rulings
from toolbridge.workflows.calls.inputs import Postponed, Tick

from . import children
from .moves import Moves

_MOST_UNCOUNTED_ATTEMPTS = 20
_NOTE_CHARS = 300


def start_if_due(moves: Moves, tick: Tick) -> None:
    call, now = moves.call, moves.now()
    if call.account:  # a child is never started again
        children.conclude(moves)
        return
    if take_news(moves, tick) or moves.stop_if_halted() or not moves.due:
        return
    if call.unknown_since and call.first_try_at and now >= call.first_try_at + reset.KEY_LIFETIME:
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
    if report.stricter and moves.journal.patched("stricter"):
        return _check_again(moves, report.stricter, report.unproved or [])
    _record(moves, report)
    call.reset = report.reset or call.reset
    call.tries -= report.status == "reset"
    if moves.policy.effect != "read":
        if report.status == "unknown" and not moves.policy.agent:  # whose attempt does nothing
            call.lost = [*(call.lost or ()), len(call.record.attempts)]
            moves.lose_track(may_be_running=not report.tool_ended)
        if reset.found_by_attempt(call):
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
        moves.record.files = report.files if report.files and moves.journal.patched("files") else None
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
    if waited < reset.KEY_LIFETIME:
        pause = min(max(waited, timedelta(seconds=1)), timedelta(minutes=1))
        moves.enter(Stage.READY, until=moves.now() + pause)
    else:
        moves.give_up("error", "Not run: no worker could read it.")


def reported_late(moves: Moves, late: LateReport) -> None:
    """It can come before the run has heard that the attempt was lost, so a later tick acts on it."""
    call, record = moves.call, moves.record
    doubters = moves.request.votes if call.stage is Stage.IN_DOUBT else []
    moves.add_finding(rulings.finding_of(moves.state, late, doubters))
    tried = record.attempts or call.stage is Stage.RUNNING
    if not tried or record.outcome or moves.policy.agent or late.args_digest != digest(record.arguments):
        return
    if late.report.status in rulings.BEGAN:
        call.late, call.unknown_since = late, moves.now()
    elif call.late is None:
        call.late = late


def take_news(moves: Moves, _: Tick) -> bool:
    """Act on a completion or a late report, if the call holds one that settles anything."""
    call = moves.call
    if call.completion and moves.expects_callback:
        if call.request:
            moves.settle_request("It was withdrawn: its callback has come.")
        moves.enter(Stage.ACCEPTING)
        return True
    late, call.late = call.late, None
    began = late is not None and late.report.status in rulings.BEGAN
    if late is None or not (began or (not call.wait and rulings.rests_on(moves.state, call, late.attempt))):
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
