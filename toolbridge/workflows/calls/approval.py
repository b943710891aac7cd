"""Judging what people send: votes, edits, denials and resolutions."""

from typing import Literal

from toolbridge.records import limits
from toolbridge.records.decisions import Decision, Request, Verdict, person
from toolbridge.records.state import Stage
from toolbridge.records.tasks import Review
from toolbridge.records.text import clip, compact_json
from toolbridge.workflows.journal import Journal, remember

from .machine import CallLife

_AUDITED_REFUSALS = 20  # for each call; the run's events hold every one
_QUEUED_BEHIND_AN_EDIT = 20


class Judge:
    def __init__(self, journal: Journal, lives: list[CallLife]) -> None:
        self._journal = journal
        self._lives = lives

    def malformed(self, fault: str) -> None:
        verdict = Verdict(status="refused", message=f"Not a decision: {fault}", at=self._journal.now())
        self._journal.add("decision", verdict=verdict)

    def receive(self, decision: Decision) -> None:
        decision = decision.model_copy(update={"sent_at": decision.sent_at or self._journal.now()})
        asked = (life for life in self._lives for r in life.record.requests if r.id == decision.request_id)
        life = next(asked, None)
        request = life.call.request if life else None
        if decision.id in self._journal.state.verdicts:
            self._rule(life, decision, "refused", "This decision was already received.")
        elif life is None or request is None or request.id != decision.request_id:
            how = self._journal.state.settled.get(decision.request_id)
            self._rule(life, decision, "refused", f"Too late. {how}" if how else "No such request is open.")
        elif life.call.stage is Stage.REVIEWING_EDIT:
            if len(life.call.undecided) < _QUEUED_BEHIND_AN_EDIT:
                life.call.undecided.append(decision)
            else:
                self._rule(life, decision, "refused", "An edit is being checked. Try again in a moment.")
        elif objection := self._objection(life, request, decision):
            self._rule(life, decision, "refused", objection)
        else:
            self._apply(life, request, decision)

    def _objection(self, life: CallLife, request: Request, decision: Decision) -> str | None:
        if request.kind == "in_doubt":
            if decision.action != "resolve":
                return "This call is in doubt. Find out whether it happened, and resolve it."
        elif decision.action == "resolve":
            return "This call has not run. Approve or deny it."
        elif request.expires_at and decision.sent_at and decision.sent_at > request.expires_at:
            return "Too late. It was sent after the request expired."
        elif self._journal.halt:
            return "Too late. The run was cancelled or passed its deadline."
        elif _edits(decision, request) and len(life.record.requests) > limits.EDITS_PER_CALL:
            return f"The limit of {limits.EDITS_PER_CALL} edits for a call is reached."
        return None

    def _apply(self, life: CallLife, request: Request, decision: Decision) -> None:
        if decision.action == "deny":
            reason = f": {decision.reason}" if decision.reason else "."
            self._settle(life, decision, f"{decision.by} denied it{reason}")
            life.finish("denied", f"Not run: a reviewer denied it{reason}")
        elif decision.happened:
            self._settle(life, decision, f"{decision.by} confirmed that it happened.")
            life.finish("ok", decision.result or "It happened, as a person confirmed. Its result was lost.")
        elif _edits(decision, request):
            life.call.undecided = [decision]
            life.enter(Stage.REVIEWING_EDIT)
        else:
            self._vote(life, request, decision)

    def _vote(self, life: CallLife, request: Request, decision: Decision) -> None:
        if person(decision.by) in map(person, request.votes):
            return self._rule(life, decision, "refused", f"{decision.by} has voted; it takes someone else.")
        request.votes.append(decision.by)
        voters = " and ".join(request.votes)
        if len(request.votes) < request.quorum:
            return self._rule(life, decision, "counted", f"Vote {len(request.votes)} of {request.quorum}.")
        if request.kind == "approval":
            self._settle(life, decision, f"{voters} approved it.")
            return life.grant(list(request.votes))
        self._settle(life, decision, f"{voters} confirmed that it did not happen.")
        life.did_not_happen()
        life.call.tries = 0
        return life.enter(Stage.READY)

    def edit_reviewed(self, life: CallLife, review: Review) -> None:
        call, request = life.call, life.call.request
        assert request is not None
        (edit, *behind), call.undecided = call.undecided, []
        life.enter(Stage.AWAITING_APPROVAL)
        call.wake_at = request.expires_at  # an edit buys no time
        if review.status != "ask":
            self._rule(life, edit, "refused", f"The edit was refused: {review.text}")
        elif conflict := life.key_conflict(review.key, review.args):
            self._rule(life, edit, "refused", f"The edit was refused. {conflict}")
        elif review.args == request.args:  # the same values, spelt another way
            self._vote(life, request, edit)
        else:
            self._adopt(life, edit, review)
        for decision in behind:
            self.receive(decision)

    def _adopt(self, life: CallLife, edit: Decision, review: Review) -> None:
        life.settle_request(f"{edit.by} edited the arguments, which made a new request.")
        life.release_key()
        record = life.record
        record.written = record.written or clip(compact_json(record.arguments), limits.NOTE_CHARS)
        record.arguments, life.call.key, life.call.edited = review.args, review.key, True
        if life.claim_key():
            life.ask_approval(review)
            assert life.call.request is not None
            self._vote(life, life.call.request, edit)
        else:
            self._rule(life, edit, "settled", "The edit makes this a repeat of another call; it runs once.")

    def _settle(self, life: CallLife, decision: Decision, how: str) -> None:
        self._rule(life, decision, "settled", how)
        life.settle_request(how)

    def _rule(
        self,
        life: CallLife | None,
        decision: Decision,
        status: Literal["settled", "counted", "refused"],
        why: str,
    ) -> None:
        if len(compact_json(decision.args)) > limits.NOTE_CHARS:  # an accepted edit is in its request
            decision = decision.model_copy(update={"args": None})
        verdict = Verdict(status=status, message=why, at=self._journal.now(), decision=decision)
        if decision.id:
            remember(self._journal.state.verdicts, decision.id, verdict, most=100)
        if life and (status != "refused" or len(life.record.decisions) < _AUDITED_REFUSALS):
            life.record.decisions.append(verdict)
        self._journal.add("decision", call_id=life.record.id if life else None, verdict=verdict)


def _edits(decision: Decision, request: Request) -> bool:
    return decision.args is not None and decision.args != request.args
