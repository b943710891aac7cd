"""The attempts machine: running the tool, and taking its report, whether that comes in time or late."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from toolbridge.records import limits
from toolbridge.records.callbacks import Wait
from toolbridge.records.calls import Attempt, Finding
from toolbridge.records.tasks import LateReport, Report, ToolTask
from toolbridge.records.text import clip
from toolbridge.workflows import activities

from . import approval, callbacks, idempotency, pausing, requests, sagas, subagents
from . import limits as limits_machine
from .stages import Executor, Rule, Stage
from .verdict import KEY_LIFETIME, AttemptState, Resolution, Verdict, verdict

if TYPE_CHECKING:
    from toolbridge.workflows.run.state import State

    from .machine import CallMachine

_BEGAN = ("ok", "pending")
_MOST_UNCOUNTED_ATTEMPTS = 20
_NOTE_CHARS = 300


@dataclass(frozen=True)
class Postponed:
    """A worker took the attempt, and could not read it or make the checks that come before it."""

    why: str


def latest(call: CallMachine) -> AttemptState:
    return next(attempt for attempt in reversed(call.attempts) if attempt.origin == "own")


def counted(call: CallMachine) -> list[AttemptState]:
    return [attempt for attempt in call.attempts if attempt.origin == "own" and attempt.counts]


def begin(call: CallMachine) -> None:
    now, number = call.now(), len(call.record.attempts) + 1
    attempt = AttemptState(
        number=number, args=call.record.arguments, started_at=now, after_reset=call.journal.state.reset_at
    )
    if call.policy.effect == "idempotent":
        attempt.repeatable_until = now + KEY_LIFETIME
    call.attempts.append(attempt)
    call.enter(Stage.RUNNING)


def final_failure(call: CallMachine) -> str | None:
    """What to tell the model, if the attempts so far are all that the call gets."""
    tried = counted(call)
    if not tried or (report := tried[-1].report) is None:
        return None
    if report.status in ("refused", "no_worker"):
        return report.text
    if len(tried) < call.policy.attempts or call.halt:
        return None
    if call.policy.acts and report.status == "unknown":
        return f"It failed {len(tried)} times, and a check shows that it had no effect."
    return report.text


def _reported(call: CallMachine, report: Report) -> None:
    attempt = latest(call)
    if (report.stricter or report.paused) and attempt.report is None:
        _take_back(call, attempt)
        return _held_back(call, report)
    call.gate.recheck = None
    made = Attempt(
        status=report.status,
        detail=clip(report.detail or ("" if report.status == "ok" else report.text), limits.NOTE_CHARS),
        started_at=attempt.started_at,
        ended_at=call.now(),
    )
    call.record.attempts.append(made)
    call.journal.add("attempt", call_id=call.record.id, attempt=made)
    if attempt.report is None:  # else its late report came first
        _learn(call, attempt, report)
    callbacks.take_early_completion(call, attempt)
    if call.policy.agent and report.status == "pending":
        return subagents.begin(call, attempt)
    if call.policy.steps is not None and report.status == "pending":
        return sagas.begin(call, attempt)
    pause = timedelta(seconds=min(2 ** (len(counted(call)) - 2), 60))
    return call.hand_back(not_before=call.now() + pause)


def _held_back(call: CallMachine, report: Report) -> None:
    if report.paused:
        idempotency.distrust_hold(call)
        pausing.begin(call, report.paused)
    elif report.recount and report.stricter:
        limits_machine.count_again(call, report.stricter)
    else:
        approval.check_again(call, report.unproved or [], report.revoked or [])


def _take_back(call: CallMachine, attempt: AttemptState) -> None:
    """Its worker began nothing, so it is no attempt."""
    call.attempts[:] = [other for other in call.attempts if other is not attempt]


def _learn(call: CallMachine, attempt: AttemptState, report: Report) -> None:
    attempt.report = report
    call.journal.heed_guard(report.blocked)
    call.journal.halt_above = call.journal.halt_above or report.halt
    if report.status == "ok":
        attempt.state = "happened"
    elif report.status == "pending":
        attempt.state, attempt.repeatable_until = "open", None
        if not call.policy.only_checks:
            _begin_wait(call, attempt, report)
    elif report.status in ("unknown", "reset") and call.policy.acts:
        attempt.lose(
            call.policy, call.now(), report.detail or report.text, may_be_running=not report.tool_ended
        )
    else:
        attempt.state, attempt.may_land_until = "not_happened", None
    attempt.counts &= report.status != "reset"


def _begin_wait(call: CallMachine, attempt: AttemptState, report: Report) -> None:
    record, approvers = call.record, call.gate.terms.deciders
    attempt.waits, attempt.wait = (
        True,
        Wait(
            workflow_id=call.journal.workflow_id,
            call_id=record.id,
            tool=record.tool,
            note=clip(report.text, _NOTE_CHARS),
            until=call.now() + (report.wait or timedelta(0)),
            attempt=attempt.number,
            groups=approvers.groups_after(requests.waited(call, call.now())) or None,
            excluded=approvers.excluded,
        ),
    )
    call.journal.add("pending", call_id=record.id, wait=attempt.wait)


def _postponed(call: CallMachine, given: Postponed) -> None:
    """It uses up neither the attempts nor the approval. One uncounted entry stands for the whole wait."""
    attempt = latest(call)
    if attempt.report is not None:
        return _reported(call, attempt.report)
    since = next(other for other in call.attempts if other.origin == "own" and other.number == attempt.number)
    since.state, since.counts = "not_happened", False
    if since is not attempt:
        _take_back(call, attempt)
    call.note(f"{call.record.tool} has not started. {given.why}")
    if (waited := call.now() - since.started_at) >= KEY_LIFETIME:
        return call.give_up("error", f"Not run: no worker could begin it. {given.why}")
    pause = min(max(waited, timedelta(seconds=1)), timedelta(minutes=1))
    return call.hand_back(not_before=call.now() + pause)


def reported_late(call: CallMachine, late: LateReport) -> None:
    """It can come before the run has heard that the attempt was lost. The next tick acts on it."""
    request, began = call.gate.request, late.report.status in _BEGAN
    doubters = request.votes if request and request.kind == "in_doubt" else []
    call.add_finding(late_finding(call.journal.state, late, doubters))
    if call.record.outcome or call.policy.only_checks or not (attempt := _subject_of(call, late)):
        return
    if attempt.state == "happened" or (attempt.completed_by and attempt.waits and late.report.status != "ok"):
        return
    if began or (attempt.origin == "own" and not attempt.wait):
        _learn(call, attempt, late.report)
        # A worker that was too busy to begin must not use up an approval.
        spared = late.report.status == "not_started" and len(call.record.attempts) < _MOST_UNCOUNTED_ATTEMPTS
        attempt.counts = not spared and (attempt.counts or late.report.status == "refused")


def _subject_of(call: CallMachine, late: LateReport) -> AttemptState | None:
    """A report from a part of the run that a reset has undone is about what stands for that part."""
    from_here = (a for a in reversed(call.attempts) if a.origin == "own" and a.number == late.attempt)
    undone = (a for a in reversed(call.attempts) if a.origin == "reset")
    own = next((a for a in from_here if late.started_at in (None, a.started_at)), None)
    return next((a for a in ([own] if own else undone) if late.is_about(a.args)), None)


def late_finding(state: State, late: LateReport, doubters: list[str]) -> Finding:
    """`doubters` have voted, short of a quorum, that the call did not happen."""
    happened = late.report.status in _BEGAN
    said = state.resolutions.get(f"{late.call_id}/{late.attempt}")
    if doubters:
        said = Resolution(happened=False, words=f"{' and '.join(doubters)} said that it did not happen.")
    contradicts = said.words if said and said.happened != happened else None
    return late.finding().model_copy(update={"contradicts": contradicts})


class OnToolsQueue(Executor):
    @property
    def queue(self) -> str | None:
        # On the run's own queue, a read starts at once on the worker that asks for it.
        policy = self.call.policy
        return policy.queue or (None if policy.effect == "read" and not policy.gated else super().queue)

    def task_for(self, attempt: AttemptState) -> ToolTask:
        call, policy = self.call, self.call.policy
        return ToolTask(
            **self.about,
            **self.result_limits,
            args=attempt.args or {},
            effect=policy.effect,
            timeout=policy.timeout,
            attempt=attempt.number or len(call.record.attempts),
            grant=call.gate.grant,
            not_after=min(filter(None, (lost.repeatable_until for lost in call.unknown)), default=None),
            run_id=workflow.info().run_id,
            started_at=attempt.started_at,
            record_id=call.state.record_id,
            first=call.only_reset_is_unknown or None,
            edited=bool(call.gate.edit) or None,
            gate_confirmed=call.gate.recheck == "passed" or None,
            agent=policy.agent,
            steps=policy.steps,
            holds=call.state.room.holds or None,
            limit_rules=call.state.room.rules,
            claimant=idempotency.as_owner(call, attempt.args) if call.state.key else None,
        )


class AttemptExecutor(OnToolsQueue):
    def start(self) -> asyncio.Future[Any]:
        call, kinds = self.call, workflow.ActivityCancellationType
        approvers, is_read = " and ".join(call.record.approved_by), call.policy.effect == "read"
        edited = f"Edited by {call.gate.edit.by} · " if call.gate.edit else ""
        return self.start_activity(
            call.record.tool,
            self.task_for(latest(call)),
            f"{edited}Approved by {approvers}: {call.record.title}" if approvers else call.record.title,
            result_type=Report,
            activity_id=call.record.id,
            schedule_to_start_timeout=self.queue_timeout,
            retry_policy=RetryPolicy(maximum_attempts=1),  # so that the workflow sees every outcome
            cancellation_type=kinds.TRY_CANCEL if is_read else kinds.WAIT_CANCELLATION_COMPLETED,
        )

    @property
    def unwanted(self) -> bool:
        """Cancelling takes an attempt off its queue. An effect that has started goes on."""
        running = latest(self.call)
        others = (attempt for attempt in self.call.attempts if attempt is not running)
        allowed = verdict(others, running.started_at) in (Verdict.CLEAR, Verdict.REPEATABLE)
        return bool(self.call.halt) or not allowed

    def result_of(self, returned: Report) -> object:
        return Postponed(returned.detail or "") if returned.postponed else returned

    def failed(self, error: ActivityError) -> object:
        proven = self.call.policy.effect == "read" or activities.never_began(error)
        if proven and activities.unclaimed(error) and self.unwanted:
            return Report(status="not_started", text="Not run: the run is stopping.")
        not_begun = as_not_begun(error, self.call.policy.queue)
        return not_begun if not_begun and proven else as_lost(error)


def as_not_begun(error: ActivityError, queue: str | None) -> Report | Postponed | None:
    """What the failure says on its face. An interceptor's exception can look the same."""
    if activities.lacked_key(error):
        return Postponed(activities.why(error))
    if activities.unclaimed(error):
        queue = queue or workflow.info().task_queue
        return Report(
            status="no_worker", text=f"Not run: no worker took it from the queue {queue!r} in time."
        )
    if activities.cancelled(error):
        return Report(status="not_started", text="Not run: the run is stopping.")
    if activities.not_found(error):
        return Report(status="not_started", text="Not run: this tool is no longer available.")
    return None


def as_lost(error: ActivityError) -> Report:
    cause = error.cause
    if isinstance(cause, ApplicationError) and cause.type == Report.__name__ and cause.details:
        return Report.model_validate(cause.details[0])
    return Report(status="unknown", text=clip(activities.why(error), limits.NOTE_CHARS))


RULES = {Stage.RUNNING: Rule({Report: _reported, Postponed: _postponed}, AttemptExecutor)}
