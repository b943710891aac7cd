"""Judging what people send: counting votes, and taking denials, edits and resolutions.

Most decisions are judged in the workflow task that reads them. An edit must first be reviewed and get its
key, and a sub-agent must first ask whether a run above it has halted. Later decisions queue behind those.
"""

from __future__ import annotations

import asyncio
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from temporalio.exceptions import ActivityError

from toolbridge.records import limits, names
from toolbridge.records.base import Arguments
from toolbridge.records.children import HaltCheck
from toolbridge.records.decisions import Decision, Edit, Request, Verdict
from toolbridge.records.keys import KeyAnswer
from toolbridge.records.objections import objection, second_vote, too_many_edits
from toolbridge.records.signatures import SIGNATURE_ERRORS, Subject
from toolbridge.records.tasks import KeyTask, Report, Review
from toolbridge.records.text import clip, compact_json
from toolbridge.workflows import activities

from . import approval, idempotency, recovery, requests
from .stages import Executor, Rule, Stage, Tick
from .verdict import RESET_CAUTION

if TYPE_CHECKING:
    from toolbridge.workflows.run.journal import Journal

    from .machine import CallMachine

Status = Literal["settled", "counted", "refused"]
_AUDITED_REFUSALS = 20  # for each call; the run's events hold every one
_MOST_UNJUDGED = 100  # the largest quorum


def received(call: CallMachine, decision: Decision) -> None:
    gate, request = call.gate, call.gate.request
    unheard = staleness(call.journal, request, decision) or _lack_of_authority(call, decision)
    decision = decision.model_copy(update={"sent_at": decision.sent_at or call.now()})
    if unheard:
        _rule(call, decision, "refused", unheard)
    elif len(gate.unjudged) >= _MOST_UNJUDGED:
        _rule(call, decision, "refused", "Earlier decisions are being checked. Try again in a moment.")
    else:
        judge_in_order(call, [decision])


def staleness(journal: Journal, request: Request | None, decision: Decision) -> str | None:
    """Why the decision is not about the request that is open, if it is not."""
    if decision.id in journal.state.verdicts:
        return "This decision was already received."
    if request is None or request.id != decision.request_id:
        how = journal.state.settled.get(decision.request_id)
        return f"Too late. {how}" if how else "No such request is open."
    return None


def subject_of(journal: Journal, request: Request, edit: Arguments | None = None) -> Subject:
    """What a signature covers. An edit's preview is not known until the edit has been reviewed."""
    args, preview = (request.args, request.preview) if edit is None else (edit, "")
    about = {"call_id": request.call_id, "tool": request.tool, "salt": request.salt}
    return Subject.model_validate({"run": journal.origin, "args": args, "preview": preview, **about})


def _lack_of_authority(call: CallMachine, decision: Decision) -> str | None:
    """Until the signature is checked, a name and groups prove nothing."""
    request = _request(call)
    if error := call.journal.facts.signature_error_in(
        subject_of(call.journal, request, decision.args), decision
    ):
        return SIGNATURE_ERRORS[error]
    if decision.sent_at is None:  # it may have been sent before an escalation that no worker has made yet
        return request.why_not(decision.by, decision.groups)
    waited = requests.waited(call, decision.sent_at)
    return requests.terms_of(call).deciders.why_not(decision.by, decision.groups, waited)


def _request(call: CallMachine) -> Request:
    assert call.gate.request is not None
    return call.gate.request


def judge_in_order(call: CallMachine, decisions: list[Decision]) -> None:
    """Their senders have been found to have the authority."""
    for decision in decisions:
        if call.gate.unjudged:
            call.gate.unjudged.append(decision)
        else:
            _judge(call, decision)


def _judge(call: CallMachine, decision: Decision) -> None:
    if refusal := staleness(call.journal, call.gate.request, decision) or _objection(call, decision):
        return _rule(call, decision, "refused", refusal)
    requests.escalate_if_due(call)  # signals are delivered before timers
    if decision.action == "deny":
        return _deny(call, decision)
    if decision.happened:
        return _confirm(call, decision)
    if decision.action == "approve" and (call.journal.state.parent or _edits(call, decision)):
        call.gate.unjudged = [decision]
        return call.enter(Stage.CHECKING)
    return _vote(call, decision)


def _edits(call: CallMachine, decision: Decision) -> bool:
    """One that names a preview is checked against it, even if it changes no value."""
    return decision.args is not None and (decision.args != _request(call).args or decision.seen is not None)


def _objection(call: CallMachine, decision: Decision) -> str | None:
    request = _request(call)
    if call.has_evidence:
        return "Too late. Its outcome has just been reported."
    if refusal := objection(request, decision.action, decision.sent_at, call.journal.halt):
        return refusal
    if request.undoes and _edits(call, decision):
        return "An undo gets the arguments that really ran, so they cannot be edited."
    for name in call.state.shared or ():
        if decision.args is not None and decision.args.get(name) != request.args.get(name):
            return f"Other steps of its saga have the same {name}, so that cannot be edited here."
    return too_many_edits(len(call.record.requests)) if _edits(call, decision) else None


def _deny(call: CallMachine, decision: Decision) -> None:
    reason = f": {decision.reason}" if decision.reason else "."
    _settle(call, decision, f"{decision.by} denied it{reason}")
    if call.unknown and call.only_reset_is_unknown and not call.record.saga:
        call.end("denied", f"A reviewer denied it{reason}\n{RESET_CAUTION}")
    else:
        call.give_up("denied", f"Not run: a reviewer denied it{reason}")


def _confirm(call: CallMachine, decision: Decision) -> None:
    _settle(call, decision, words := f"{decision.by} confirmed that it happened.")
    attempt, subagent = recovery.happened(call, words), call.state.subagent
    told = f"{subagent.result.text}\n" if subagent and subagent.result else ""
    if decision.result:
        attempt.unguarded = told + decision.result
    else:
        attempt.report = Report(
            status="ok", text=f"{told}It happened, as a person confirmed. Its result was lost."
        )


def _vote(call: CallMachine, decision: Decision) -> None:
    request = _request(call)
    if refusal := second_vote(decision.by, request.votes):
        return _rule(call, decision, "refused", refusal)
    request.votes.append(decision.by)
    voters = " and ".join(request.votes)
    if len(request.votes) < request.quorum:
        return _rule(call, decision, "counted", f"Vote {len(request.votes)} of {request.quorum}.")
    if request.kind == "approval":
        _settle(call, decision, f"{voters} approved it.")
        return approval.grant(call, request)
    _settle(call, decision, words := f"{voters} confirmed that it did not happen.")
    for attempt in call.attempts:  # people have looked, so the tool gets all of its attempts again
        attempt.counts = False
    return recovery.did_not_happen(call, words)


def _settle(call: CallMachine, decision: Decision, how: str) -> None:
    _rule(call, decision, "settled", how)
    requests.settle(call, how)


def _rule(call: CallMachine, decision: Decision, status: Status, why: str) -> None:
    verdict = record_verdict(call.journal, call.record.id, decision, status, why)
    if status != "refused" or len(call.record.decisions) < _AUDITED_REFUSALS:
        call.record.decisions.append(verdict)


def record_verdict(
    journal: Journal, call_id: str | None, decision: Decision | None, status: Status, why: str
) -> Verdict:
    if decision and len(compact_json(decision.args)) > limits.NOTE_CHARS:
        # Large arguments are left out. If the edit was taken, its new request has them.
        decision = decision.model_copy(update={"args": None})
    verdict = Verdict(status=status, message=why, at=journal.now(), decision=decision)
    if decision and decision.id:
        journal.state.verdicts.setdefault(decision.id, verdict)
    journal.add("decision", call_id=call_id, verdict=verdict)
    return verdict


# Approvals that must be checked first


class _HaltExecutor(Executor):
    """The answer reflects all that was sent to those runs before this approval was sent to this one."""

    def start(self) -> asyncio.Future[Any]:
        parent = self.journal.state.parent
        return self.start_activity(
            names.HALT_ABOVE,
            parent and parent.workflow_id,
            f"Has a parent halted? {self.call.record.title}",
            result_type=HaltCheck,
            start_to_close_timeout=timedelta(minutes=2),
        )

    def failed(self, error: ActivityError) -> object:
        return approval.ReviewFailed(why=activities.why(error))


class _EditKeyExecutor(idempotency.KeyExecutor):
    def task(self) -> KeyTask:
        task, review = super().task(), self.call.gate.edit_review
        assert review is not None and review.key is not None  # noqa: PT018
        task.key, task.instead_of = review.key, task.key
        task.change.claimant = idempotency.as_owner(self.call, review.args)
        task.change.purpose = idempotency.purpose(self.call, review.args, review.text)
        return task


def _executor_for_check(call: CallMachine) -> Executor:
    if call.gate.edit_review:
        return _EditKeyExecutor(call)
    # The review of an edit asks about halts too.
    return approval.ReviewExecutor(call) if _edits(call, call.gate.unjudged[0]) else _HaltExecutor(call)


def _halt_checked(call: CallMachine, check: HaltCheck) -> None:
    call.journal.halt_above = call.journal.halt_above or check.halt
    _finish_check(call)


def _check_failed(call: CallMachine, failure: approval.ReviewFailed) -> None:
    call.note(f"The review failed. {failure.why}")
    edits = _edits(call, call.gate.unjudged[0])
    refusal = f"The edit was refused: {approval.UNREVIEWABLE.text}" if edits else "It could not be checked."
    _finish_check(call, refusal=refusal)


def _edit_reviewed(call: CallMachine, review: Review) -> None:
    call.journal.halt_above = call.journal.halt_above or review.halt
    key, refusal = call.state.key, _objection(call, call.gate.unjudged[0]) or _edit_refusal(call, review)
    if key and review.key and review.key != key.digest and not refusal:
        call.gate.edit_review = review
        call.enter(Stage.CHECKING)
    else:
        _finish_check(call, review, refusal)


def _edit_refusal(call: CallMachine, review: Review) -> str | None:
    edit = call.gate.unjudged[0]
    if review.status != "ask":
        return f"The edit was refused: {review.text}"
    if edit.seen not in (None, review.digest):
        return "The edit was refused: its preview has changed since it was shown. Look at it again."
    waited = requests.waited(call, edit.sent_at or call.now())
    why = review.deciders and review.deciders.why_not(edit.by, edit.groups, waited)
    return f"The edit was refused, for its new values. {why}" if why else None


def _edit_key_answered(call: CallMachine, answer: KeyAnswer) -> None:
    review, key, other = call.gate.edit_review, call.state.key, answer.other
    assert review is not None and review.key is not None and key is not None  # noqa: PT018
    if answer.status == "granted":
        key.digest, key.hold, key.salt = review.key, "reserved", answer.salt
        return _finish_check(call, review)
    if other and answer.repeats_call_of(idempotency.as_owner(call, review.args)):
        key.digest, key.hold = review.key, None
        return _finish_check(call, review, repeats=True)
    refusal = idempotency.ending_for(call, answer.model_copy(update={"result": None}), review.args)[1]
    return _finish_check(call, refusal=f"The edit was refused. {refusal}")


def _drop_check_if_pointless(call: CallMachine, _: Tick) -> None:
    """A change of key is always seen to its end, or nobody would know which key the call holds."""
    if (call.halt or call.has_evidence) and not call.gate.edit_review:
        _finish_check(call)


def _finish_check(
    call: CallMachine, review: Review | None = None, refusal: str | None = None, *, repeats: bool = False
) -> None:
    gate, request = call.gate, _request(call)
    (decision, *behind), gate.unjudged, gate.edit_review = gate.unjudged, [], None
    call.enter(Stage.AWAITING_APPROVAL, until=request.expires_at)  # an edit buys no time
    if refusal := refusal or (None if review else _objection(call, decision)):
        _rule(call, decision, "refused", refusal)
    elif review and review.args != request.args:
        _adopt(call, decision, review, repeats=repeats)
    else:  # no edit, or the same values spelt another way
        _vote(call, decision)
    judge_in_order(call, behind)


def _adopt(call: CallMachine, edit: Decision, review: Review, *, repeats: bool) -> None:
    record, before = call.record, call.record.arguments
    requests.settle(call, f"{edit.by} edited the arguments, which made a new request.")
    record.written = record.written or clip(compact_json(before), limits.NOTE_CHARS)
    call.gate.edit = Edit(by=edit.by, before=before)
    if repeats:
        record.arguments = review.args
        _rule(call, edit, "settled", "The edit makes this a repeat of another call; it runs once.")
        call.hand_back()
    else:
        approval.present(call, review)
        _vote(call, edit)


RULES = {
    Stage.CHECKING: Rule(
        {
            HaltCheck: _halt_checked,
            Review: _edit_reviewed,
            approval.ReviewFailed: _check_failed,
            KeyAnswer: _edit_key_answered,
            Tick: _drop_check_if_pointless,
        },
        _executor_for_check,
    )
}
