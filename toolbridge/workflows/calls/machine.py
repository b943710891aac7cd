"""One call's life: the order in which its small machines take their turns, and its end.

Each small machine does one thing and then hands the call back as `ready`. `_next` then reads the facts, the
verdict on the attempts first of all, and chooses what follows. No machine chooses another, so none can
overlook what another has learned.
"""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

from pydantic import Field

from toolbridge.records.base import Record
from toolbridge.records.callbacks import Completion
from toolbridge.records.calls import HALTS, Call, Finding, Halt, Outcome, Plan, Policy, edit_note
from toolbridge.records.children import SubagentUpdate
from toolbridge.records.decisions import Decision
from toolbridge.records.long_texts import LongText, Shortened
from toolbridge.records.people import Void
from toolbridge.records.tasks import LateReport

from . import (
    approval,
    attempts,
    callbacks,
    decisions,
    idempotency,
    limits,
    pausing,
    recording,
    recovery,
    sagas,
    subagents,
    transfers,
    undoing,
    untrusted,
)
from .stages import Rule, Stage, Tick
from .verdict import AttemptState, Verdict, verdict

if TYPE_CHECKING:
    from toolbridge.workflows.run.journal import Journal

    from .turn import Calls


class OpenCall(Record):
    """A call of the current turn. Each machine writes to its own part."""

    record: Call
    policy: Policy | None = None
    """`None` for a call that could not be planned, which ends at once."""
    stage: Stage = Stage.READY
    wake_at: datetime | None = None
    """When the stage's timer fires."""
    attempts: list[AttemptState] = Field(default_factory=list)
    gate: approval.GateState = Field(default_factory=approval.GateState)
    key: idempotency.KeyState | None = None
    room: limits.LimitState = Field(default_factory=limits.LimitState)
    pause: pausing.PauseState | None = None
    doubt: recovery.DoubtState | None = None
    subagent: subagents.SubagentState | None = None
    saga: sagas.SagaState | None = None
    shared: list[str] | None = None
    """For a step, the parameters that no edit may change."""
    undo: undoing.UndoState | None = None
    record_id: str | None = None
    """Its place in the archive, once that has been written ahead."""
    whole: LongText | None = None
    """The whole of the latest text that came in cut. The model may read it if the result names it."""
    untrusted: bool | None = None
    """Some text that it was given is known to be untrusted, whatever its policy says."""


class CallMachine:
    """Moves one call from its plan to its result. Inputs come only through `on`."""

    def __init__(self, journal: Journal, state: OpenCall, turn: Calls) -> None:
        self.journal, self.state, self.now, self._turn = journal, state, journal.now, turn
        self.record, self.attempts, self.gate = state.record, state.attempts, state.gate
        self.moves = 0
        """Work that was started before the latest move is of no more use."""

    @property
    def policy(self) -> Policy:
        assert self.state.policy is not None
        return self.state.policy

    @property
    def stage(self) -> Stage:
        return self.state.stage

    @property
    def rule(self) -> Rule:
        return RULES[self.stage]

    @property
    def halt(self) -> Halt | None:
        return None if sagas.is_rolling_back(self) else self.journal.halt

    @property
    def verdict(self) -> Verdict:
        return verdict(self.attempts, self.now())

    @property
    def unknown(self) -> list[AttemptState]:
        return [attempt for attempt in self.attempts if attempt.state == "unknown"]

    @property
    def only_reset_is_unknown(self) -> bool:
        return all(attempt.origin == "reset" for attempt in self.unknown)

    @property
    def has_evidence(self) -> bool:
        """Evidence has come that makes whatever the call was waiting for beside the point."""
        unguarded = any(attempt.unguarded is not None for attempt in self.attempts)
        return unguarded or self.verdict in (Verdict.HAPPENED, Verdict.UNDER_WAY)

    @property
    def due(self) -> bool:
        return self.state.wake_at is None or self.now() >= self.state.wake_at

    def sibling(self, call_id: str) -> CallMachine:
        machine = self._turn.machine(call_id)
        assert machine is not None
        return machine

    def open_before(self, call_id: str, tool: str, plan: Plan) -> CallMachine:
        """A call of this call's own. It stands first, so that it moves even where calls run in order."""
        inner = self._turn.add(call_id, tool, plan, asked_by=self.record.asked_by, before=self)
        inner.record.saga = self.record.id
        return inner

    def on(self, given: object) -> None:
        recovery.note_reset(self)
        told = given.report if isinstance(given, LateReport) else given
        if isinstance(told, Shortened) and told.whole:
            self.state.whole, told.whole = told.whole, None
        if isinstance(told, Shortened) and told.untrusted:
            self.state.untrusted = True
        handler = _AT_ANY_STAGE.get(type(given)) or self.rule.inputs.get(type(given))
        if handler:
            handler(self, given)
        else:
            assert isinstance(given, Tick), f"A call that is {self.stage} cannot take {given!r}."

    def enter(self, stage: Stage, *, until: datetime | None = None) -> None:
        unchanged = (stage, until) == (self.stage, self.state.wake_at) and not RULES[stage].executor
        self.state.stage, self.state.wake_at = stage, until
        self.moves += not unchanged

    def hand_back(self, *, not_before: datetime | None = None) -> None:
        """The next tick chooses what follows, by when the run has read all of this task's signals."""
        self.state.doubt = None
        self.enter(Stage.READY, until=not_before)

    def note(self, text: str) -> None:
        self.journal.add("notice", call_id=self.record.id, text=text)

    def add_finding(self, finding: Finding) -> None:
        self.record.findings.append(finding)
        self.journal.add("finding", call_id=self.record.id, finding=finding)

    def give_up(self, outcome: Outcome, text: str) -> None:
        """End with no effect, unless there may have been one."""
        if self.state.saga:
            sagas.gave_up(self, outcome, text)
        elif self.has_evidence:
            self.hand_back()
        elif self.unknown:
            recovery.find_out(self)
        else:
            self.end(outcome, text)

    def end(self, outcome: Outcome, text: str) -> None:
        if self.gate.edit:
            change = edit_note(self.record.arguments)
            # Compaction keeps only the start of a result, which must not read as if the call had run.
            text = f"{change}\n{text}" if outcome == "ok" else f"{text}\n{change}"
        self.record.outcome, self.record.result = outcome, text
        self.wind_up()

    def wind_up(self) -> None:
        """Let go of what it holds. The key goes last, since whoever takes it next takes over its room."""
        if undoing.must_report(self):
            self.enter(Stage.WITHDRAWING)
        elif limits.must_settle(self):
            self.enter(Stage.SETTLING)
        elif self.state.key and self.state.key.hold:
            self.enter(Stage.RELEASING)
        else:
            self.finish()

    def finish(self) -> None:
        record = self.record
        record.untrusted = untrusted.is_in_result(self) or None
        subagents.note_effects(self)
        record.undoable = undoing.can_be_undone(self, self._turn.machines) or None
        record.duration = self.now() - record.started_at
        self.enter(Stage.DONE)
        # A copy, as decisions and reports that come late are still added to the record until the turn ends.
        lists = {"decisions": list(record.decisions), "findings": list(record.findings)}
        self.journal.add("call", call_id=record.id, call=record.model_copy(update=lists))


def _next(call: CallMachine, _: Tick) -> None:
    """First what has happened, then whether the call may still run, then what it needs in order to run."""
    verdict, halt = call.verdict, call.halt
    if call.state.saga:
        sagas.advance(call)
    elif any(attempt.unguarded is not None for attempt in call.attempts):
        call.enter(Stage.GUARDING)
    elif verdict is Verdict.HAPPENED:
        _conclude(call)
    elif verdict is Verdict.UNDER_WAY:
        callbacks.wait(call)
    elif until := recovery.lost_attempts_land_until(call):
        call.enter(Stage.READY, until=until)
    elif ending := subagents.ending(call):
        call.give_up(*ending)
    elif idempotency.defers_to_another_call(call):
        pass
    elif failure := attempts.final_failure(call):
        call.give_up("error", failure)
    elif halt:
        call.give_up("stopped", f"Not run: {HALTS[halt]}.")
    elif _follows_a_failure(call):
        call.give_up("stopped", "Not run: an earlier call of this turn failed or was denied.")
    elif call.policy.transfer:
        transfers.advance(call)
    else:
        _prepare_attempt(call, verdict)


def _prepare_attempt(call: CallMachine, verdict: Verdict) -> None:
    key, in_doubt, needs_room = call.state.key, verdict is Verdict.IN_DOUBT, limits.needs_room(call)
    approved, barred = approval.is_granted(call), sagas.may_not_run(call)
    # With nothing else to wait for, one request to the lock both reserves the key and marks it.
    waits = in_doubt or needs_room or barred or not approved or call.state.pause or call.state.undo
    # After a reset, a denial can spare people the question. A saga must know, in order to roll back.
    may_ask_first = call.only_reset_is_unknown and not (approved or call.record.saga)
    if key and key.hold in (None, "stale") and (waits or key.is_old):
        call.enter(Stage.RESERVING)
    elif in_doubt and not may_ask_first:
        recovery.find_out(call)
    elif barred:
        call.give_up("stopped", "Not run: the run was reset or terminated in the middle of the saga.")
    elif call.state.pause:
        pausing.wait(call)
    elif not call.due:
        pass
    elif needs_room:
        call.enter(Stage.COUNTING)
    elif not approved:
        call.enter(Stage.REVIEWING)
    elif undoing.must_announce(call):
        call.enter(Stage.WITHDRAWING)
    elif key and key.hold != "marked":
        call.enter(Stage.WRITING_INTENT)
    elif recording.is_needed(call):
        recording.begin(call)
    else:
        attempts.begin(call)


def _follows_a_failure(call: CallMachine) -> bool:
    """Such an agent's calls run in order, so any call that has failed came before this one."""
    if call.record.saga or not call.journal.exchange.settings.halt_on_error:
        return False
    calls = call.journal.state.calls
    earlier = calls[: next(place for place, other in enumerate(calls) if other is call.state)]
    return any(c.record.is_error or (c.saga and c.saga.failure) for c in earlier if not c.record.saga)


def _conclude(call: CallMachine) -> None:
    attempt = next(attempt for attempt in call.attempts if attempt.state == "happened")
    assert attempt.report is not None
    record = call.record
    if attempt.origin != "own":
        record.repeats = attempt.owner.workflow_id if attempt.owner else call.journal.workflow_id
    elif attempt.args is not None:
        record.arguments = attempt.args  # they differ if an edit followed a wrong "it did not happen"
    if refusal := idempotency.done_for_another(call, attempt):
        call.end("error", refusal)
    else:
        record.files = attempt.report.files
        call.end("ok", attempt.report.text)


_AT_ANY_STAGE = Rule(
    {
        Decision: decisions.received,
        Void: approval.void,
        LateReport: attempts.reported_late,
        Completion: callbacks.completed,
        SubagentUpdate: subagents.heard,
    }
).inputs

RULES: dict[Stage, Rule] = {
    Stage.READY: Rule({Tick: _next}, alarm="Go on"),
    **idempotency.RULES,
    **limits.RULES,
    **approval.RULES,
    **decisions.RULES,
    **recording.RULES,
    **attempts.RULES,
    **pausing.RULES,
    **callbacks.RULES,
    **subagents.RULES,
    **sagas.RULES,
    **undoing.RULES,
    **recovery.RULES,
    Stage.DONE: Rule({}),
}
