"""One call's life, as named states. Nothing here does I/O: `call_driver.py` runs what a state asks for.

The rule behind most of it: a call whose `unknown_since` is set may have happened, so it cannot end as a
failure. It ends with a result, or first learns that nothing happened.
"""

from datetime import timedelta

from toolbridge.records import limits
from toolbridge.records.base import Arguments, digest
from toolbridge.records.calls import Attempt, Finding, Outcome, Policy
from toolbridge.records.decisions import Request, RequestKind
from toolbridge.records.state import Claim, OpenCall, Stage
from toolbridge.records.tasks import Grant, Report, Review
from toolbridge.records.text import clip, compact_json, describe
from toolbridge.workflows.journal import Journal, remember

TRANSITIONS = {
    Stage.PLANNED: {Stage.SHARING, Stage.REVIEWING, Stage.READY, Stage.DONE},
    Stage.SHARING: {Stage.DONE},
    Stage.REVIEWING: {Stage.AWAITING_APPROVAL, Stage.READY, Stage.DONE},
    Stage.AWAITING_APPROVAL: {Stage.REVIEWING_EDIT, Stage.SHARING, Stage.READY, Stage.DONE},
    Stage.REVIEWING_EDIT: {Stage.AWAITING_APPROVAL},
    Stage.READY: {Stage.RUNNING, Stage.RECONCILING, Stage.IN_DOUBT, Stage.DONE},
    Stage.RUNNING: {Stage.READY, Stage.RECONCILING, Stage.IN_DOUBT, Stage.DONE},
    Stage.RECONCILING: {Stage.SETTLING, Stage.READY, Stage.IN_DOUBT, Stage.DONE},
    Stage.SETTLING: {Stage.RECONCILING},
    Stage.IN_DOUBT: {Stage.READY, Stage.DONE},
}

KEY_LIFETIME = timedelta(hours=23)  # payment APIs forget a key after 24
_HALTS = {"cancelled": "the run was cancelled", "deadline": "the run's deadline passed"}


class CallLife:
    def __init__(self, journal: Journal, call: OpenCall) -> None:
        self.journal = journal
        self.call = call
        self.record = call.record

    @property
    def policy(self) -> Policy:
        assert self.call.policy is not None
        return self.call.policy

    def enter(self, stage: Stage, *, wait: timedelta | None = None) -> None:
        self.call.stage = stage
        self.call.entered_at = self.journal.now()
        self.call.wake_at = None if wait is None else self.call.entered_at + wait

    # Before the first attempt

    def begin(self) -> None:
        if self.journal.halt:
            self._stop()
        elif conflict := self.key_conflict(self.call.key, self.record.arguments):
            self.finish("error", conflict)
        elif self.claim_key():
            self.enter(Stage.REVIEWING if self.policy.gated else Stage.READY)

    def key_conflict(self, key: str | None, args: Arguments) -> str | None:
        claim = self.journal.state.claims.get(key or "")
        if claim is None or claim.call_id == self.record.id or claim.args_digest == digest(args):
            return None
        outcome = "is under way" if claim.result is None else f"gave: {clip(claim.result, 500)}"
        return (
            f"Not run: {self.record.tool} was already called for the same thing with other arguments, "
            f"and is done only once. That call {outcome}"
        )

    def claim_key(self) -> bool:
        """Take the call's key, or else start sharing the outcome of the equal call that has it."""
        if self.call.key is None:
            return True
        mine = Claim(call_id=self.record.id, args_digest=digest(self.record.arguments))
        holder = self.journal.state.claims.setdefault(self.call.key, mine)
        if holder is mine:
            return True
        self.record.shared_from = holder.call_id
        self.enter(Stage.SHARING)
        if holder.result is not None:
            self.share("ok", holder.result)
        return False

    def share(self, outcome: Outcome, result: str) -> None:
        self.finish(outcome, f"This repeats an earlier call, and was not run again. That call gave: {result}")

    def release_key(self) -> None:
        if self._claim:
            del self.journal.state.claims[self.call.key or ""]

    @property
    def _claim(self) -> Claim | None:
        claim = self.journal.state.claims.get(self.call.key or "")
        return claim if claim and claim.call_id == self.record.id else None

    def reviewed(self, review: Review) -> None:
        if review.status == "refused":
            self.finish("error", review.text)
        elif review.status == "waived":
            self.grant([])
        else:
            self.enter(Stage.AWAITING_APPROVAL, wait=review.timeout)
            self.ask_approval(review)

    def ask_approval(self, review: Review) -> None:
        self.call.quorum, self.call.preview = review.quorum, review.text
        self._ask("approval", args_schema=review.args_schema)

    def grant(self, by: list[str]) -> None:
        self.call.grant = Grant(args_digest=digest(self.record.arguments), by=by)
        self.record.approved_by = by
        self.enter(Stage.READY)

    # Time

    def tick(self) -> None:
        """Do whatever the clock, the deadline or a cancellation has made due."""
        call, now = self.call, self.journal.now()
        due = call.wake_at is None or now >= call.wake_at
        if call.stage in (Stage.REVIEWING, Stage.AWAITING_APPROVAL, Stage.READY) and self.journal.halt:
            self._stop()
        elif call.stage is Stage.AWAITING_APPROVAL and due:
            self.settle_request("It expired.")
            self.finish("expired", "Not run: nobody approved it before the request expired.")
        elif call.stage is Stage.READY and due:
            if call.unknown_since and call.first_try_at and now >= call.first_try_at + KEY_LIFETIME:
                self._doubt()
            else:
                call.tries += 1
                call.first_try_at = call.first_try_at or now
                self.enter(Stage.RUNNING)
        elif call.stage is Stage.SETTLING and due:
            self.enter(Stage.RECONCILING)

    def _stop(self) -> None:
        why = _HALTS[self.journal.halt or ""]
        if self.call.request:
            self.settle_request(f"It was withdrawn: {why}.")
        self._give_up("stopped", f"Not run: {why}.")

    # Attempts

    def attempted(self, report: Report) -> None:
        call, now = self.call, self.journal.now()
        detail = report.detail or ("" if report.status == "ok" else report.text)
        attempt = Attempt(
            status=report.status,
            detail=clip(detail, limits.NOTE_CHARS),
            started_at=call.entered_at,
            ended_at=now,
        )
        self.record.attempts.append(attempt)
        self.journal.add("attempt", call_id=self.record.id, attempt=attempt)
        call.reset = report.reset or call.reset
        replayed = call.reset != call.cleared_reset  # it may have run before the reset
        if self.policy.effect != "read" and (report.status == "unknown" or replayed):
            call.unknown_since = now
        if report.status == "reset":
            call.tries -= 1

        repeatable = report.status == "not_started" or (
            report.status == "unknown" and self.policy.effect != "once"
        )
        if report.status == "ok":
            self.finish("ok", report.text)
        elif repeatable and (call.tries < self.policy.attempts or self.journal.halt):
            self.enter(Stage.READY, wait=timedelta(seconds=min(2 ** (call.tries - 2), 60)))
        else:
            self._give_up("error", report.text)

    def postponed(self, why: str) -> None:
        """A worker that could not even read the attempt uses up neither the attempts nor the approval."""
        assert self.call.first_try_at is not None
        waited = self.journal.now() - self.call.first_try_at
        self.call.tries -= 1
        self.journal.add("notice", call_id=self.record.id, text=f"{self.record.tool} has not started. {why}")
        if waited < KEY_LIFETIME:
            self.enter(Stage.READY, wait=min(max(waited, timedelta(seconds=1)), timedelta(minutes=1)))
        else:
            self._give_up("error", "Not run: no worker could read it.")

    def _give_up(self, outcome: Outcome, text: str) -> None:
        if self.call.unknown_since:
            self._doubt()
        else:
            self.finish(outcome, text)

    # Doubt

    def _doubt(self) -> None:
        if self.policy.reconciles:
            self.enter(Stage.RECONCILING)
        else:
            self._ask_whether_it_happened("The tool has no way to check.")

    def reconciled(self, finding: Finding) -> None:
        call, settle = self.call, self.policy.settle
        noted = finding.model_copy(update={"text": clip(finding.text, limits.NOTE_CHARS)})
        self.record.findings.append(noted)
        self.journal.add("finding", call_id=self.record.id, finding=noted)
        if finding.status == "happened":
            return self.finish("ok", finding.text)
        if finding.status == "unknown":
            return self._ask_whether_it_happened(f"Checking gave no answer: {noted.text}")
        if settle is None:
            return self._ask_whether_it_happened(
                "A check found no trace of it, but it may still be on its way."
            )
        assert call.unknown_since is not None
        settled_at = call.unknown_since + self.policy.timeout + settle
        if call.entered_at < settled_at:  # what counts is when the question was put, not when it was answered
            return self.enter(Stage.SETTLING, wait=max(settled_at - self.journal.now(), timedelta(0)))
        self.did_not_happen()
        if call.tries < self.policy.attempts:
            return self.enter(Stage.READY)
        return self.finish("error", f"It failed {call.tries} times, and a check shows that it had no effect.")

    def did_not_happen(self) -> None:
        self.call.unknown_since = self.call.first_try_at = None
        self.call.cleared_reset = self.call.reset

    def _ask_whether_it_happened(self, check: str) -> None:
        lost = [attempt.detail for attempt in self.record.attempts if attempt.status in ("unknown", "reset")]
        cause = lost[-1] if lost else "The run was reset, so this call may have run before."
        self.enter(Stage.IN_DOUBT)
        self._ask("in_doubt", doubt=f"{cause} {check}")

    # Requests

    def _ask(self, kind: RequestKind, **fields: object) -> None:
        call, record, journal = self.call, self.record, self.journal
        preview = call.preview or describe(record.tool, record.arguments)
        bound_to = (
            journal.first_run_id,
            record.id,
            len(record.requests),
            record.arguments,
            preview,
            call.reset,
        )
        request = Request(
            id=digest(*bound_to)[:16],
            workflow_id=journal.workflow_id,
            call_id=record.id,
            kind=kind,
            agent=journal.state.agent,
            tool=record.tool,
            args=record.arguments,
            preview=preview,
            prompt=journal.exchange.prompt,
            opened_at=journal.now(),
            expires_at=call.wake_at,
            quorum=call.quorum,
        )
        call.request = request.model_copy(update=fields, deep=True)
        record.requests.append(call.request.model_copy(update={"args_schema": None}, deep=True))
        journal.add("request", call_id=record.id, request=call.request.model_copy(deep=True))

    def settle_request(self, how: str) -> None:
        request, self.call.request = self.call.request, None
        assert request is not None
        self.record.requests[-1] = request = request.model_copy(update={"args_schema": None})
        remember(self.journal.state.settled, request.id, clip(how, 500), most=200)
        self.journal.add("settled", call_id=self.record.id, request=request, text=how)

    # The end

    def finish(self, outcome: Outcome, text: str) -> None:
        if self.call.edited:
            text = f"A reviewer changed the arguments to {compact_json(self.record.arguments)}.\n{text}"
        if outcome != "ok":
            self.release_key()
        elif claim := self._claim:
            claim.result = text
        self.record.outcome, self.record.result = outcome, text
        self.record.duration = self.journal.now() - self.record.started_at
        self.enter(Stage.DONE)
        # A copy, as decisions that come late are still added to the record until the turn ends.
        audit = self.record.model_copy(update={"decisions": list(self.record.decisions)})
        self.journal.add("call", call_id=self.record.id, call=audit)
