"""The approval machine: reviewing a call, and waiting for people.

`requests.py` keeps what is put to them, and `decisions.py` judges their answers.
"""

from __future__ import annotations

import asyncio
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field
from temporalio.exceptions import ActivityError

from toolbridge.records import names
from toolbridge.records.base import Record, digest
from toolbridge.records.calls import HALTS
from toolbridge.records.decisions import Decision, Edit, Request, Superseded, Verdict
from toolbridge.records.people import Approvers, Terms, Void, person
from toolbridge.records.quotas import Excess
from toolbridge.records.tasks import Grant, Review, ReviewTask
from toolbridge.workflows import activities

from . import idempotency, limits, requests, untrusted
from .stages import Executor, Rule, Stage, Tick
from .verdict import KEY_LIFETIME, RESET_WARNING

if TYPE_CHECKING:
    from .machine import CallMachine

_MOST_SUPERSEDED = 3


class GateState(Record):
    terms: Terms = Field(default_factory=Terms)
    request: Request | None = None
    asked_at: datetime | None = None
    """Escalations count from then. An edit does not move it."""
    unjudged: list[Decision] = Field(default_factory=list)
    """An approval that is being checked, then the decisions that arrived behind it."""
    edit_review: Review | None = None
    """The review of an edit whose key is being reserved."""
    edit: Edit | None = None
    grant: Grant | None = None
    when_failed: bool | None = None
    over: Excess | None = None
    """Set while people are asked to allow this, under the rules of the limit's `over`."""
    unsafe: bool | None = None
    """People are asked because of untrusted text, whatever other reason there is."""
    recheck: Literal["due", "passed"] | None = None
    """The tool's worker looks at the gate again before it begins. If it is unsure, a review decides."""


def is_granted(call: CallMachine) -> bool:
    gate = call.gate
    gated = call.policy.gated or untrusted.needs_review(call)
    passed = not gated or (gate.grant is not None and gate.recheck != "due")
    return passed and not limits.excess_to_allow(call)


def check_again(call: CallMachine, unproved: list[str], revoked: list[str]) -> None:
    """The tool's worker began nothing, since the call may no longer be what people approved."""
    gate = call.gate
    if unproved and gate.grant:
        call.note(f"The tool's worker found no trusted signature by {' or '.join(unproved)}.")
        gate.grant.by = [name for name in gate.grant.by if name not in unproved]
    if revoked and gate.grant:
        for name in revoked:
            void_vote(call, name, "approve")
        call.record.approved_by = gate.grant.by = [name for name in gate.grant.by if name not in revoked]
    if gate.recheck == "passed" and not (unproved or revoked):
        return _hold(call, "The tool's worker and the agent's worker give it different previews or rules.")
    gate.recheck = "due"
    return call.hand_back()


def void(call: CallMachine, told: Void) -> None:
    """Once a request is settled, it is the tool's worker that looks for revoked approvers."""
    if request := call.gate.request:
        action = "approve" if request.kind == "approval" else "resolve"
        for name in [name for name in request.votes if person(name) == person(told.name)]:
            vote = _counted_vote(call, name, action)
            if told.revocation.voids(vote.decision.sent_at if vote and vote.decision else None):
                request.votes.remove(name)
                void_vote(call, name, action)


def void_vote(call: CallMachine, name: str, action: str) -> None:
    """The record keeps the vote, as one that did not count."""
    if (vote := _counted_vote(call, name, action)) and vote.decision:
        words = f"It is void, since {name} has been revoked."
        voided = Verdict(status="refused", message=words, at=call.now(), decision=vote.decision)
        call.record.decisions[call.record.decisions.index(vote)] = voided
        if vote.decision.id:
            call.journal.state.verdicts[vote.decision.id] = voided
        call.journal.add("decision", call_id=call.record.id, verdict=voided)


def _counted_vote(call: CallMachine, name: str, action: str) -> Verdict | None:
    counted = (verdict for verdict in reversed(call.record.decisions) if verdict.status != "refused")
    return next(
        (v for v in counted if v.decision and (v.decision.by, v.decision.action) == (name, action)), None
    )


def _hold(call: CallMachine, why: str) -> None:
    """An approved call waits until its gate answers, and its approval is kept meanwhile."""
    call.note(f"{call.record.tool} is held. {why}")
    call.gate.recheck = "due"
    approved_at = max((verdict.at for verdict in call.record.decisions), default=call.record.started_at)
    if (waited := call.now() - approved_at) >= KEY_LIFETIME:
        call.give_up("error", "Not run: it could not be checked against its approval.")
    else:
        call.hand_back(
            not_before=call.now() + min(max(waited / 4, timedelta(seconds=1)), timedelta(minutes=15))
        )


def _reviewed(call: CallMachine, review: Review) -> None:
    gate, grant = call.gate, call.gate.grant
    if review.status == "refused":
        call.journal.heed_guard(review.blocked)
        call.give_up("error", review.text)
    elif review.over and review.status == "waived":
        limits.allow(call, review.over)
        call.hand_back()
    elif review.over:  # whoever approved before has not seen how far over it is
        gate.grant = None
        _ask_for_approval(call, review)
    elif grant and grant.awaits_answer(review):
        _hold(call, "Its `when` raised an exception.")
    elif grant and grant.covers(review):
        gate.recheck = "passed"
        if review.status == "ask":
            call.record.approved_by = grant.by = grant.voters_among(review.deciders)
        call.hand_back()
    elif review.status == "waived":
        gate.grant = Grant(args_digest=digest(call.record.arguments), by=[])
        call.hand_back()
    elif sum(bool(request.superseded) for request in call.record.requests) >= _MOST_SUPERSEDED:
        call.give_up(
            "error",
            f"Not run: it was approved {_MOST_SUPERSEDED + 1} times, and its preview changed after each. "
            "A preview must hold nothing that changes by itself, such as the time.",
        )
    else:
        _ask_for_approval(call, review)


def _ask_for_approval(call: CallMachine, review: Review) -> None:
    """Votes are kept if only the rules have changed, since those people saw this very call."""
    gate, grant, record = call.gate, call.gate.grant, call.record
    votes, superseded = [], None
    if grant and grant.is_for(review):
        votes = grant.voters_among(review.deciders)
    elif grant and grant.by:
        call.state.room.counted = None  # its amount may have changed with its preview
        superseded = Superseded(preview=gate.terms.preview, args=record.arguments, approved_by=grant.by)
    gate.grant, gate.recheck, gate.asked_at, record.approved_by = None, None, call.now(), []
    call.enter(Stage.AWAITING_APPROVAL, until=call.now() + review.timeout)
    present(call, review, votes=votes, superseded=superseded)


def present(call: CallMachine, review: Review, **fields: Any) -> None:
    """From now on the call is what this review shows."""
    gate, key = call.gate, call.state.key
    if key and review.key and review.key != key.digest:
        key.digest, key.hold = review.key, None
    idempotency.ask_again_before_running(call)
    call.record.arguments, gate.when_failed, gate.over = review.args, review.when_failed, review.over
    gate.unsafe = review.unsafe
    for attempt in call.unknown:
        # The attempt that a reset may have hidden was this same call, so it takes the new values too.
        if attempt.origin == "reset" and not attempt.owner:
            attempt.args = review.args
    gate.terms = Terms(preview=review.text, quorum=review.quorum, deciders=review.deciders or Approvers())
    warning = RESET_WARNING if call.unknown else None
    requests.ask(call, "approval", args_schema=review.args_schema, doubt=warning, **fields)


def grant(call: CallMachine, request: Request) -> None:
    counted = (v.decision for v in call.record.decisions if v.decision and v.status != "refused")
    latest = {vote.by: vote for vote in counted if vote.by in request.votes and vote.action == "approve"}
    votes = [v.model_copy(update={"args": None}) for v in latest.values()]
    call.gate.grant = Grant(
        args_digest=digest(request.args),
        by=list(request.votes),
        votes=votes or None,
        preview_digest=digest(request.preview),
        schema_digest=digest(request.args_schema),
        when_failed=call.gate.when_failed,
    )
    call.record.approved_by = list(request.votes)
    if request.over:  # the tool's own gate comes next, and keeps those of these votes that it accepts
        limits.allow(call, request.over)
        call.gate.over, call.gate.recheck = None, "due"
    call.hand_back()


def _stop_reviewing_if_pointless(call: CallMachine, _: Tick) -> None:
    if call.halt or call.has_evidence:
        call.hand_back()


def _keep_waiting(call: CallMachine, _: Tick) -> None:
    request, halt = call.gate.request, call.halt
    assert request is not None
    if call.has_evidence:
        requests.withdraw_for_evidence(call)
    elif halt:
        requests.settle(call, f"It was withdrawn: {HALTS[halt]}.")
        call.hand_back()
    elif call.due:
        requests.settle(call, "It expired.")
        call.give_up("expired", "Not run: nobody approved it before the request expired.")
    elif call.unknown and request.doubt is None:
        requests.settle(call, "The run was reset, which made a new request.")
        requests.ask(
            call, "approval", args_schema=request.args_schema, doubt=RESET_WARNING, votes=request.votes
        )
    else:
        requests.escalate_if_due(call)


class ReviewExecutor(Executor):
    def start(self) -> asyncio.Future[Any]:
        call, gate = self.call, self.call.gate
        task = ReviewTask(
            **self.about,
            args=(gate.unjudged[0].args or {}) if gate.unjudged else call.record.arguments,
            edited=bool(gate.edit or gate.unjudged),
            again=gate.grant is not None and not gate.unjudged,
            over=gate.over if gate.unjudged else limits.excess_to_allow(call),
        )
        return self.start_activity(names.REVIEW, task, f"Review: {call.record.title}", result_type=Review)

    def failed(self, error: ActivityError) -> object:
        return ReviewFailed(why=activities.why(error))


class ReviewFailed(Record):
    why: str


UNREVIEWABLE = Review(status="refused", text="Not run: the call could not be prepared for review.")


def _review_failed(call: CallMachine, failure: ReviewFailed) -> None:
    """The gate fails closed."""
    if call.gate.grant and call.gate.grant.by:
        _hold(call, f"Its review failed. {failure.why}")
    else:
        call.note(f"The review failed. {failure.why}")
        _reviewed(call, UNREVIEWABLE)


RULES = {
    Stage.REVIEWING: Rule(
        {Review: _reviewed, ReviewFailed: _review_failed, Tick: _stop_reviewing_if_pointless}, ReviewExecutor
    ),
    Stage.AWAITING_APPROVAL: Rule({Tick: _keep_waiting}, alarm="Approval expires"),
}
