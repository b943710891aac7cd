"""The recovery machine: learning whether a lost attempt happened, from `reconcile` or from people.

A Temporal reset rewinds a run and not the world, so it too adds a lost attempt to every call with effects.
"""

from __future__ import annotations

import asyncio
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from temporalio.exceptions import ActivityError

from toolbridge.records import limits, names
from toolbridge.records.base import Record
from toolbridge.records.calls import Finding
from toolbridge.records.tasks import Report
from toolbridge.records.text import clip
from toolbridge.workflows import activities

from . import idempotency, requests, sagas
from .attempts import OnToolsQueue
from .stages import Rule, Stage, Tick
from .verdict import KEY_LIFETIME, RESET_WARNING, AttemptState, Resolution

if TYPE_CHECKING:
    from .machine import CallMachine


class DoubtState(Record):
    """The question that is open."""

    about: list[int]
    """Places in the call's attempts. An answer says nothing of one that was lost after the question."""
    asked_at: datetime


def note_reset(call: CallMachine) -> None:
    run, policy = call.journal.state, call.state.policy
    if run.reset_at is None or policy is None or policy.effect == "read" or call.record.outcome:
        return
    if policy.steps is not None:  # each of its steps has a doubt of its own
        return
    if any(a.origin == "reset" and not a.owner and a.started_at == run.reset_at for a in call.attempts):
        return
    attempt = AttemptState(origin="reset", args=call.record.arguments, started_at=run.reset_at)
    attempt.lose(policy, call.now(), RESET_WARNING, may_be_running=True)
    if policy.effect == "idempotent" and call.state.key and run.branched_at:
        attempt.repeatable_until = run.branched_at + KEY_LIFETIME
    call.attempts.append(attempt)
    idempotency.distrust_hold(call)
    call.state.room.counted = None  # the undone part may have given its room back
    call.state.record_id = None  # that record tells of the undone part, and this part must not overwrite it


def lost_attempts_land_until(call: CallMachine) -> datetime | None:
    """People can only have looked so far, so the call waits while an attempt that they ruled out may land."""
    ends = (a.may_land_until for a in call.attempts if a.state == "not_happened" and a.may_land_until)
    return max((end for end in ends if end > call.now()), default=None)


def find_out(call: CallMachine) -> None:
    """One question covers the lost attempts that ran with the same values."""
    first = call.unknown[0]
    about = [place for place, a in enumerate(call.attempts) if a.state == "unknown" and a.args == first.args]
    call.state.doubt = DoubtState(about=about, asked_at=call.now())
    if idempotency.must_ask_before_looking(call):
        call.enter(Stage.RESERVING)
    elif not call.policy.reconciles:
        _ask_people(call, "The tool has no way to check.")
    elif first.args is None:
        _ask_people(call, "Its arguments are not known, so the tool cannot check.")
    else:
        call.enter(Stage.RECONCILING)


def doubted(call: CallMachine) -> list[AttemptState]:
    return [call.attempts[place] for place in call.state.doubt.about] if call.state.doubt else []


def subject(call: CallMachine) -> AttemptState:
    """The one of them of which most is known."""
    return max(reversed(doubted(call)), key=lambda a: (a.origin == "own", a.intent is not None))


def _overtaken(call: CallMachine) -> bool:
    return call.has_evidence or any(attempt.state != "unknown" for attempt in doubted(call))


def _reconciled(call: CallMachine, finding: Finding) -> None:
    assert call.state.doubt is not None
    attempt, settle = subject(call), call.policy.settle
    private = finding.status == "happened" and not idempotency.may_read(call, attempt)
    noted = Finding(status=finding.status, text="" if private else clip(finding.text, limits.NOTE_CHARS))
    call.add_finding(noted)
    if _overtaken(call):
        call.hand_back()
    elif finding.status == "happened":
        call.journal.heed_guard(finding.blocked)
        happened(call, "A check found that it happened.").report = Report(
            status="ok", text=finding.text, raw=finding.raw
        )
    elif finding.status == "unknown":
        _ask_people(call, f"Checking gave no answer: {noted.text}")
    elif settle is None or any(a.wait or (a.intent and a.intent.waits) for a in doubted(call)):
        _ask_people(call, "A check found no trace of it, but it may still be on its way.")
    elif call.state.key is None and any(a.origin == "reset" for a in doubted(call)):
        # With no key, the same thing may have been done under another call's reference.
        _ask_people(call, "A check found no trace of it, but it may have been done in other words.")
    elif call.state.doubt.asked_at < (settled_at := _settled_at(call, settle)):
        call.enter(Stage.IN_DOUBT, until=max(settled_at, call.now()))
    else:
        did_not_happen(call, "A check found no trace of it.")


def _settled_at(call: CallMachine, settle: timedelta) -> datetime:
    """A check proves nothing if it was asked for before then, however late it was answered."""
    lost = doubted(call)
    ends = [a.lost_at + call.policy.timeout + settle for a in lost if a.lost_at]
    return max([*ends, *(a.may_land_until for a in lost if a.may_land_until)])


def _ask_people(call: CallMachine, check: str) -> None:
    attempt, child = subject(call), call.record.child
    call.enter(Stage.IN_DOUBT)
    call.gate.asked_at = call.now()
    requests.ask(
        call,
        "in_doubt",
        args=attempt.args,
        doubt=f"{attempt.cause} {f'Its run is {child!r}.' if child else check}",
        may_land_until=max(filter(None, (a.may_land_until for a in doubted(call))), default=None),
        reruns=not (call.halt or child or sagas.may_not_run(call)),
    )


def _keep_doubting(call: CallMachine, _: Tick) -> None:
    """With no request, it waits for the time to ask `reconcile` again."""
    if _overtaken(call):
        requests.withdraw_for_evidence(call)
    elif call.gate.request:
        requests.escalate_if_due(call)
    elif call.due:
        find_out(call)


def _drop_check_if_overtaken(call: CallMachine, _: Tick) -> None:
    if _overtaken(call):
        call.hand_back()


def happened(call: CallMachine, words: str) -> AttemptState:
    """Gives the attempt, for its result. Of several that are alike, nobody can say which one it was."""
    attempt = subject(call)
    if len(doubted(call)) == 1:
        _note_resolution(call, attempt, words, happened=True)
    attempt.state = "happened"
    call.hand_back()
    return attempt


def did_not_happen(call: CallMachine, words: str) -> None:
    for attempt in doubted(call):
        if attempt.state == "unknown":
            _note_resolution(call, attempt, words, happened=False)
            attempt.state = "not_happened"
    idempotency.ask_again_before_running(call)
    call.hand_back()


def _note_resolution(call: CallMachine, attempt: AttemptState, words: str, *, happened: bool) -> None:
    if attempt.origin == "own":
        said = Resolution(happened=happened, words=words, waited=attempt.waits or None)
        call.journal.state.resolutions[f"{call.record.id}/{attempt.number}"] = said


class ReconcileExecutor(OnToolsQueue):
    def start(self) -> asyncio.Future[Any]:
        attempt = subject(self.call)
        task = self.task_for(attempt)
        if attempt.intent and attempt.owner:  # the hook is asked about what ran, as the tool was given it
            was = {
                "context": attempt.intent.context,
                "workflow_id": attempt.owner.workflow_id,
                "first_run_id": attempt.owner.first_run_id,
            }
            task.scope, task.call_id = task.scope.model_copy(update=was), attempt.owner.call_id
        return self.start_activity(
            names.RECONCILE,
            task,
            f"Did it happen? {self.call.record.title}",
            result_type=Finding,
            schedule_to_start_timeout=self.queue_timeout,
        )

    def failed(self, error: ActivityError) -> object:
        return Finding(status="unknown", text=activities.why(error))


RULES = {
    Stage.RECONCILING: Rule({Finding: _reconciled, Tick: _drop_check_if_overtaken}, ReconcileExecutor),
    Stage.IN_DOUBT: Rule({Tick: _keep_doubting}, alarm="Check again"),
}
