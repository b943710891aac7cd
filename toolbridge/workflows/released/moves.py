"""The moves that the released handlers share."""

from datetime import datetime, timedelta
from typing import Any

from toolbridge.records import limits
from toolbridge.records.calls import HALTS, Finding, Outcome, Policy
from toolbridge.records.decisions import Request, RequestKind
from toolbridge.records.text import clip, compact_json
from toolbridge.workflows.compat import Change
from toolbridge.workflows.run.journal import Journal

from . import rules
from .records import OpenCall, Stage

_EFFECTS_KEPT = 200


class Moves:
    def __init__(self, journal: Journal, call: OpenCall) -> None:
        self.journal, self.state, self.now = journal, journal.state, journal.now
        self.call, self.record = call, call.record

    @property
    def policy(self) -> Policy:
        assert self.call.policy is not None
        return self.call.policy

    @property
    def request(self) -> Request:
        assert self.call.request is not None
        return self.call.request

    @property
    def due(self) -> bool:
        return self.call.wake_at is None or self.now() >= self.call.wake_at

    @property
    def may_predate_reset(self) -> bool:
        return rules.may_have_run_before(self.state, self.call)

    @property
    def expects_callback(self) -> bool:
        """Never for an ordinary tool, whose doubts a webhook must not be able to settle."""
        lost = any(attempt.status in ("unknown", "reset") for attempt in self.record.attempts)
        return self.call.wait is not None or (lost and bool(self.policy.waits))

    def enter(self, stage: Stage, *, until: datetime | None = None) -> None:
        self.call.stage, self.call.entered_at, self.call.wake_at = stage, self.now(), until

    def enter_gate(self) -> None:
        self.enter(Stage.REVIEWING if self.policy.gated else Stage.READY)

    def note(self, text: str) -> None:
        self.journal.add("notice", call_id=self.record.id, text=text)

    def heed_guard(self, blocked: str | None) -> None:
        if blocked is not None and self.journal.format.has(Change.BLOCKED_RESULT):
            exchange = self.journal.exchange
            exchange.blocked, exchange.result.text = True, blocked

    def add_finding(self, finding: Finding) -> None:
        self.record.findings.append(finding)
        self.journal.add("finding", call_id=self.record.id, finding=finding)

    # Requests

    def ask(self, kind: RequestKind, **fields: Any) -> None:
        request = rules.new_request(self.journal, self.call, kind).model_copy(update=fields)
        self.call.request = request.model_copy(deep=True)
        self.record.requests.append(rules.for_the_record(request))
        self.journal.add("request", call_id=self.record.id, request=request.model_copy(deep=True))

    def escalate_if_due(self) -> None:
        if (due := rules.next_escalation(self.call)) and self.now() >= due:
            self.call.request = self.request.model_copy(update=rules.who_may(self.journal, self.call))
            self.tell_of_escalation(self.request.model_copy(deep=True))

    def tell_of_escalation(self, request: Request) -> None:
        who = f"Anyone in {' or '.join(request.groups)}" if request.groups else "Any reviewer"
        text = f"It is still open. {who} may decide."
        self.journal.add("escalated", call_id=self.record.id, request=request, text=text)

    def settle_request(self, how: str) -> None:
        self.record.requests[-1] = request = rules.for_the_record(self.request)
        self.call.request = None
        rules.remember(self.state.settled, request.id, clip(how, 500), most=200)
        self.journal.add("settled", call_id=self.record.id, request=request, text=how)

    # Doubt

    def lose_track(self, *, may_be_running: bool) -> None:
        """From now on the call may have happened."""
        call, policy = self.call, self.policy
        call.unknown_since = self.now()
        if slack := (policy.timeout if may_be_running else timedelta(0)) + (policy.settle or timedelta(0)):
            call.may_land_until = max(call.may_land_until or self.now(), self.now() + slack)

    def find_out(self) -> None:
        if self.policy.reconciles:
            self.enter(Stage.RECONCILING)
        else:
            self.ask_whether_it_happened("The tool has no way to check.")

    def ask_whether_it_happened(self, check: str) -> None:
        call = self.call
        lost = [attempt.detail for attempt in self.record.attempts if attempt.status in ("unknown", "reset")]
        cause = lost[-1] if lost else rules.WARNING
        if call.inherited:
            cause = f"The run {call.inherited.workflow_id!r} attempted the same thing, and left no outcome."
        elif call.account:
            cause, check = clip(call.account.text, limits.NOTE_CHARS), f"Its run is {self.record.child!r}."
        elif call.wait:
            cause = f"It began, and its callback has not come: {call.wait.note}"
        self.enter(Stage.IN_DOUBT)
        call.asked_at = self.now()
        reruns = not (self.journal.halt or self.record.child)
        self.ask("in_doubt", doubt=f"{cause} {check}", may_land_until=call.may_land_until, reruns=reruns)

    def clear_doubt(self, *, asked_at: datetime) -> None:
        call = self.call
        call.unknown_since = call.first_try_at = call.may_land_until = call.lost = None
        call.cleared_reset, call.cleared_at = call.reset, asked_at
        if call.inherited:
            call.cleared_claimant, call.inherited = call.inherited.id, None

    def resume(self, *, asked_at: datetime) -> None:
        """It did not happen, so it is tried again or, if it had not got that far, begins again."""
        self.clear_doubt(asked_at=asked_at)
        call = self.call
        call.holding = "claimed" if call.holding else None  # so that the holder is asked before the attempt
        passed = call.grant is not None if self.policy.gated else bool(self.record.attempts)
        self.enter(Stage.READY if passed else Stage.PLANNED)

    # The end

    def stop_if_halted(self, _tick: object = None) -> bool:
        if halt := self.journal.halt:
            if self.call.request:
                self.settle_request(f"It was withdrawn: {HALTS[halt]}.")
            self.give_up("stopped", f"Not run: {HALTS[halt]}.")
        return halt is not None

    def give_up(self, outcome: Outcome, text: str) -> None:
        """End with no effect, unless there may have been one."""
        if self.may_predate_reset and not self.call.unknown_since:
            self.lose_track(may_be_running=True)
        if self.call.unknown_since:
            self.find_out()
        else:
            self.end(outcome, text)

    def end(self, outcome: Outcome, text: str) -> None:
        if self.call.edited:
            change = f"A reviewer changed the arguments to {compact_json(self.record.arguments)}."
            # Compaction keeps only the start of a result, which must not read as if the call had run.
            leads = outcome != "ok" and self.journal.format.has(Change.OUTCOME_FIRST)
            text = f"{text}\n{change}" if leads else f"{change}\n{text}"
        self.record.outcome, self.record.result = outcome, text
        if self.call.holding:
            self.enter(Stage.RELEASING)
        else:
            self.finish()

    def finish(self) -> None:
        record = self.record
        rules.end_claim(self.state, self.call, record.result if record.outcome == "ok" else None)
        if self.state.parent:
            self.state.acted = [*(self.state.acted or ()), *rules.effects_of(self.call)][-_EFFECTS_KEPT:]
        record.duration = self.now() - record.started_at
        self.enter(Stage.DONE)
        # A copy, as decisions and reports that come late are still added to the record until the turn ends.
        lists = {"decisions": list(record.decisions), "findings": list(record.findings)}
        self.journal.add("call", call_id=record.id, call=record.model_copy(update=lists))
