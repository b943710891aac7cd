"""The callback machine: a call whose tool has returned `Pending`, and the completions that are sent to it."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any, Literal

from temporalio.exceptions import ActivityError

from toolbridge.records import names
from toolbridge.records.callbacks import Completion, Wait
from toolbridge.records.calls import HALTS, Finding
from toolbridge.records.decisions import Verdict as Outcome
from toolbridge.records.tasks import Report
from toolbridge.records.undo import kept
from toolbridge.workflows import activities

from . import undoing
from .stages import Executor, Rule, Stage, Tick
from .verdict import AttemptState, Verdict

if TYPE_CHECKING:
    from toolbridge.workflows.run.journal import Journal

    from .machine import CallMachine

Status = Literal["settled", "counted", "refused"]
_AUDITED = 20  # refusals for each call; the run's events hold every one


def open_waits(call: CallMachine) -> list[Wait]:
    return [a.wait for a in call.attempts if a.wait and a.state == "open" and not call.record.outcome]


def wait(call: CallMachine) -> None:
    key = call.state.key
    if key and not call.policy.waits:  # the tool has no annotation, so its lock has yet to hear of the wait
        call.state.policy = call.policy.model_copy(update={"waits": True})
        call.enter(Stage.WRITING_INTENT)
    else:
        call.enter(Stage.AWAITING_CALLBACK, until=max(wait.until for wait in open_waits(call)))


def _keep_waiting(call: CallMachine, _: Tick) -> None:
    halt = call.halt
    if call.verdict is not Verdict.UNDER_WAY or any(a.unguarded is not None for a in call.attempts):
        return call.hand_back()
    if not (halt or call.due):
        return None
    why = f"The wait ended with no result: {HALTS[halt] if halt else 'it timed out'}."
    if call.policy.effect == "read":
        return call.end("stopped" if halt else "expired", why)
    call.note(why)
    for attempt in call.attempts:
        if attempt.state == "open" and attempt.wait:
            cause = f"It began, and its callback has not come: {attempt.wait.note}"
            attempt.lose(call.policy, call.now(), cause, may_be_running=False)
    return call.hand_back()


def completed(call: CallMachine, completion: Completion) -> None:
    """The next tick acts on it."""
    record = call.record
    if record.outcome:
        outcome = refuse_as_not_open(call.journal, completion)
    else:
        outcome = _record(call.journal, completion, *take(call, completion))
    if len(record.completions or ()) < _AUDITED or outcome.status != "refused":
        record.completions = [*(record.completions or ()), outcome]


def take(call: CallMachine, completion: Completion) -> tuple[Status, str]:
    failed = completion.error is not None
    said = f"{completion.sender} {'said that nothing happened' if failed else 'gave its result'}"
    if not (possible := _possible_subjects(call, completion)):
        which = "the call" if completion.attempt is None else f"attempt {completion.attempt}"
        return "refused", f"{said}, but {which} has not begun, or waits for no callback."
    own = [attempt for attempt in possible if attempt.origin == "own"]
    attempt = next((a for a in reversed(own) if a.waits), (own or possible)[-1])
    if failed and not (len(own) == 1 and possible[0] is attempt):
        # Taking a stale failure for the latest attempt's would free the key under a live payment.
        advice = "Send it with `attempt`." if len(own) > 1 else "The call must be resolved by a person."
        return "refused", f"{said}, but that could be about an earlier attempt, so it frees nothing. {advice}"
    if attempt.completed_by or attempt.state == "happened":
        return "refused", f"{said}, but the call was already completed."
    attempt.completed_by = completion.sender
    if not attempt.waits:
        attempt.early_completion = completion
        return "counted", f"{said}. That is kept until the tool returns."
    _apply(call, attempt, completion)
    return "settled", f"{said}."


def _possible_subjects(call: CallMachine, completion: Completion) -> list[AttemptState]:
    """Never a lost attempt of an ordinary tool, whose doubts a webhook must not be able to settle."""
    running = call.stage is Stage.RUNNING and not call.policy.only_checks
    has_key = call.state.key and call.state.key.hold in ("reserved", "marked")
    return [
        attempt
        for attempt in call.attempts
        if (attempt.waits or (running and attempt.state == "open"))
        and (attempt.origin != "own" or completion.attempt in (None, attempt.number))
        # A key's lock knows of each attempt under it. One that it does not know had other, edited values.
        and not (has_key and attempt.origin == "reset" and not attempt.owner)
        # Another run's webhooks go to that run.
        and not (
            attempt.origin == "other_run" and (completion.error is not None or attempt.state != "unknown")
        )
    ]


def take_early_completion(call: CallMachine, attempt: AttemptState) -> None:
    """One that came before the tool had returned."""
    completion, attempt.early_completion = attempt.early_completion, None
    if completion is None:
        return
    if attempt.waits and attempt.state in ("open", "unknown"):
        _apply(call, attempt, completion)
    else:
        attempt.completed_by = None
        call.note("The completion was set aside, since the tool did not wait for one.")


def _apply(call: CallMachine, attempt: AttemptState, completion: Completion) -> None:
    happened = completion.error is None
    if attempt.origin == "own":
        _note_contradictions(call.journal, completion, attempt.number)
    attempt.state, attempt.may_land_until = "happened" if happened else "not_happened", None
    if happened or attempt is [a for a in call.attempts if a.origin == "own"][-1]:
        attempt.unguarded, attempt.counts = completion.error or completion.result or "", True


def _record(journal: Journal, completion: Completion, status: Status, why: str) -> Outcome:
    """Without its text, which no guard has seen."""
    outcome = Outcome(status=status, message=why, at=journal.now())
    if completion.id:
        journal.state.verdicts.setdefault(completion.id, outcome)
    journal.add("completion", call_id=completion.call_id, verdict=outcome)
    return outcome


def refuse_as_not_open(journal: Journal, completion: Completion) -> Outcome:
    why = f"Too late, or too early: no such call is open. {_told(completion)}"
    outcome = _record(journal, completion, "refused", why)
    _note_contradictions(journal, completion, completion.attempt)
    return outcome


def _note_contradictions(journal: Journal, completion: Completion, number: int | None) -> None:
    """It is held against what people said of the attempt, as a late report is."""
    happened = completion.error is None
    for place, said in journal.state.resolutions.items():
        call_id, _, attempt = place.partition("/")
        about_it = call_id == completion.call_id and number in (None, int(attempt))
        if about_it and said.waited and said.happened != happened:
            finding = Finding(
                status="happened" if happened else "not_happened",
                text=_told(completion),
                attempt=int(attempt),
                contradicts=said.words,
            )
            journal.add("finding", call_id=call_id, finding=finding)


def _told(completion: Completion) -> str:
    what = "gave a result" if completion.error is None else "said that nothing happened"
    return f"{completion.sender} {what}."


class GuardExecutor(Executor):
    """Text from outside passes the `result` guard and is cut, as a tool's own result is."""

    def start(self) -> asyncio.Future[Any]:
        attempt = _unguarded(self.call)
        sender = attempt.completed_by or "A person"
        task, summary = (
            self.result_task(text=attempt.unguarded),
            f"{sender} completed: {self.call.record.title}",
        )
        return self.start_activity(names.ACCEPT, task, summary, result_type=Report)

    def failed(self, error: ActivityError) -> object:
        """The guard fails closed, and the outcome stands."""
        self.call.note(f"The result could not be checked. {activities.why(error)}")
        return Report(status="ok", text="[Its text is withheld, since it could not be checked.]")


def _unguarded(call: CallMachine) -> AttemptState:
    return next(attempt for attempt in call.attempts if attempt.unguarded is not None)


def _guarded(call: CallMachine, report: Report) -> None:
    call.hand_back()
    call.journal.heed_guard(report.blocked)
    attempt = _unguarded(call)
    status: Literal["ok", "refused"] = "ok" if attempt.state == "happened" else "refused"
    raw = kept(attempt.unguarded or "null") if undoing.keeps_result(call) else None
    attempt.unguarded, attempt.report = None, Report(status=status, text=report.text, raw=raw)


RULES = {
    Stage.AWAITING_CALLBACK: Rule({Tick: _keep_waiting}, alarm="The wait for a callback ends"),
    # Temporal takes 4 MB of commands from one workflow task, and a completion can have 500 KB.
    Stage.GUARDING: Rule({Report: _guarded}, GuardExecutor, at_once=3),
}
