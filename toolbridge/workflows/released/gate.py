"""The released handlers for keys, reviews and decisions."""

from toolbridge.records import limits
from toolbridge.records.base import digest
from toolbridge.records.decisions import Decision, Edit
from toolbridge.records.keys import KeyAnswer
from toolbridge.records.people import person
from toolbridge.records.tasks import Grant, Review
from toolbridge.records.text import clip, compact_json
from toolbridge.workflows.compat import Change

from . import attempts, rules
from .moves import Moves
from .records import NotRun, Stage, Tick


def ruled_out(moves: Moves, given: NotRun) -> None:
    moves.give_up(given.outcome, given.why)


def begin(moves: Moves, _: Tick) -> None:
    call = moves.call
    if moves.stop_if_halted():
        return
    if conflict := rules.conflict(moves.state, call.record, call.key, call.record.arguments):
        moves.end("error", conflict)
    elif not starts_sharing(moves):
        if moves.policy.remember and not call.holding and moves.journal.format.has(Change.REMEMBER):
            moves.enter(Stage.CLAIMING)
        else:
            moves.enter_gate()


def starts_sharing(moves: Moves) -> bool:
    """Take the key within this run, or else wait for the outcome of the equal call that has it."""
    if first := rules.claim(moves.state, moves.call):
        moves.record.shared_from = first.call_id
        moves.enter(Stage.SHARING)
        if first.result is not None:
            moves.end("ok", rules.repeated(first.result))
    return first is not None


def share(moves: Moves, _: Tick) -> None:
    record = moves.record
    first = next(other for other in moves.state.released.calls if other.record.id == record.shared_from)
    if first.record.arguments != record.arguments and moves.journal.format.has(Change.SHARING_AN_EDIT):
        record.shared_from = None
        moves.enter(Stage.PLANNED)
    elif first.stage is Stage.DONE and first.record.outcome:
        moves.end(first.record.outcome, rules.repeated(first.record.result))


def answered(moves: Moves, answer: KeyAnswer) -> None:
    """The holder has answered a claim, or the notice that an attempt is about to begin."""
    call = moves.call
    if answer.status == "granted" and call.stage is Stage.MARKING:
        call.holding = "marked"
        moves.enter(Stage.READY)
    elif answer.status == "granted":
        if answer.forgotten:
            moves.note(f"{answer.forgotten.by} had this key forgotten: {answer.forgotten.reason}")
        call.holding = "claimed"
        moves.enter_gate()
    elif answer.status == "doubt":
        call.holding, call.inherited = "claimed", answer.other
        moves.lose_track(may_be_running=True)
        moves.find_out()
    elif answer.other:
        call.holding = None
        moves.note(f"The run {answer.other.workflow_id!r} has this key.")
        moves.end(*rules.ending_for(call.record.tool, answer))
    else:
        moves.give_up(*rules.ending_for(call.record.tool, answer))


def released(moves: Moves, _: KeyAnswer) -> None:
    record = moves.record
    if record.outcome == "ok" and rules.is_anothers_effect(moves.journal, moves.call):
        record.outcome, record.result = rules.ending_for(record.tool, KeyAnswer(status="done"))
    moves.finish()


_AUDITED_REFUSALS = 20  # for each call; the run's events hold every one
_QUEUED_BEHIND_AN_EDIT = 20


def reviewed(moves: Moves, review: Review) -> None:
    call = moves.call
    if review.status == "ask":
        call.deciders = rules.heeded(moves.journal, review.deciders)
    # There is a grant if the gate is being checked again.
    votes = call.grant.voters_among(call.deciders) if call.grant else []
    if review.status == "refused":
        moves.give_up("error", review.text)
    elif review.status == "waived" or len(votes) >= review.quorum:
        call.gate_confirmed = True if call.grant else None
        _grant(moves, votes)
    else:
        call.grant, call.record.approved_by, call.asked_at = None, [], moves.now()
        moves.enter(Stage.AWAITING_APPROVAL, until=moves.now() + review.timeout)
        _ask(moves, review, votes)


def _ask(moves: Moves, review: Review, votes: list[str]) -> None:
    moves.call.quorum, moves.call.preview = review.quorum, review.text
    warning = rules.WARNING if moves.may_predate_reset else None
    moves.ask("approval", args_schema=review.args_schema, doubt=warning, votes=votes)


def _grant(moves: Moves, by: list[str]) -> None:
    counted = (v.decision for v in moves.record.decisions if v.decision and v.status != "refused")
    latest = {vote.by: vote for vote in counted if vote.by in by and vote.action == "approve"}
    votes = [
        vote.model_copy(update={"args": None}) for vote in latest.values() if vote.groups or vote.signature
    ]
    moves.call.grant = Grant(args_digest=digest(moves.record.arguments), by=by, votes=votes or None)
    moves.record.approved_by = by
    moves.enter(Stage.READY)


def keep_waiting(moves: Moves, _: Tick) -> None:
    request = moves.request
    if moves.stop_if_halted():
        return
    if moves.due:
        moves.settle_request("It expired.")
        moves.give_up("expired", "Not run: nobody approved it before the request expired.")
    elif moves.may_predate_reset and request.doubt is None:
        moves.settle_request("The run was reset, which made a new request.")
        moves.ask("approval", args_schema=request.args_schema, doubt=rules.WARNING, votes=request.votes)
    else:
        moves.escalate_if_due()


# Decisions


def decided(moves: Moves, decision: Decision) -> None:
    call = moves.call
    moves.escalate_if_due()  # signals are delivered before timers
    stale = rules.staleness(moves.journal, call.request, decision)
    if unheard := stale or rules.lack_of_authority(moves.journal, moves.request, decision):
        _rule(moves, decision, "refused", unheard)
    elif len(call.undecided) >= _QUEUED_BEHIND_AN_EDIT:
        _rule(moves, decision, "refused", "An edit is being checked. Try again in a moment.")
    elif call.undecided:
        call.undecided.append(decision)
    elif objection := rules.objection(moves.journal, call, moves.request, decision):
        _rule(moves, decision, "refused", objection)
    elif decision.action == "deny":
        _deny(moves, decision)
    elif decision.happened:
        _settle(moves, decision, words := f"{decision.by} confirmed that it happened.")
        attempts.happened(
            moves, words, decision.result or "It happened, as a person confirmed. Its result was lost."
        )
    elif rules.edits(decision, moves.request):
        call.undecided = [decision]
        moves.enter(Stage.REVIEWING_EDIT)
    else:
        _vote(moves, decision)


def _deny(moves: Moves, decision: Decision) -> None:
    reason = f": {decision.reason}" if decision.reason else "."
    _settle(moves, decision, f"{decision.by} denied it{reason}")
    if moves.may_predate_reset:
        caution = "It may have happened all the same, before this run was reset. Do not say that it did not."
        moves.end("denied", f"A reviewer denied it{reason}\n{caution}")
    else:
        moves.give_up("denied", f"Not run: a reviewer denied it{reason}")


def _vote(moves: Moves, decision: Decision) -> None:
    request = moves.request
    if person(decision.by) in map(person, request.votes):
        return _rule(moves, decision, "refused", f"{decision.by} has voted; it takes someone else.")
    request.votes.append(decision.by)
    voters = " and ".join(request.votes)
    if len(request.votes) < request.quorum:
        return _rule(moves, decision, "counted", f"Vote {len(request.votes)} of {request.quorum}.")
    if request.kind == "approval":
        _settle(moves, decision, f"{voters} approved it.")
        return _grant(moves, list(request.votes))
    _settle(moves, decision, words := f"{voters} confirmed that it did not happen.")
    return attempts.said_not_to_have_happened(moves, words)


def _settle(moves: Moves, decision: Decision, how: str) -> None:
    _rule(moves, decision, "settled", how)
    moves.settle_request(how)


def _rule(moves: Moves, decision: Decision, status: rules.Status, why: str) -> None:
    verdict = rules.record_verdict(moves.journal, moves.record.id, decision, status, why)
    if status != "refused" or len(moves.record.decisions) < _AUDITED_REFUSALS:
        moves.record.decisions.append(verdict)


# Edits


def edit_reviewed(moves: Moves, review: Review) -> None:
    refusal = _edit_refusal(moves, review)
    if moves.call.holding and review.key not in moves.state.released.claims and not refusal:
        moves.call.edit_review = review
        moves.enter(Stage.CLAIMING_EDIT)
    else:
        _judge_edit(moves, review, refusal)


def edit_claimed(moves: Moves, answer: KeyAnswer) -> None:
    review = moves.call.edit_review
    assert review is not None
    taken = f"The edit was refused. {rules.ending_for(moves.record.tool, answer)[1]}"
    _judge_edit(moves, review, _edit_refusal(moves, review) if answer.status == "granted" else taken)


def drop_edit_if_halted(moves: Moves, _: Tick) -> None:
    if moves.journal.halt:
        edit_reviewed(moves, Review(status="refused", text="the run is stopping."))


def _edit_refusal(moves: Moves, review: Review) -> str | None:
    if review.status != "ask":
        return f"The edit was refused: {review.text}"
    edit, deciders = moves.call.undecided[0], rules.heeded(moves.journal, review.deciders)
    if edit.seen not in (None, review.digest):
        return "The edit was refused: its preview has changed since it was shown. Look at it again."
    if deciders and (why := deciders.why_not(edit.by, edit.groups, rules.waited(moves.journal, moves.call))):
        return f"The edit was refused, for its new values. {why}"
    conflict = rules.conflict(moves.state, moves.record, review.key, review.args)
    return conflict and f"The edit was refused. {conflict}"


def _judge_edit(moves: Moves, review: Review, refusal: str | None) -> None:
    call = moves.call
    (edit, *behind), call.undecided, call.edit_review = call.undecided, [], None
    moves.enter(Stage.AWAITING_APPROVAL, until=moves.request.expires_at)  # an edit buys no time
    if refusal:
        _rule(moves, edit, "refused", refusal)
    elif review.args == moves.request.args:  # the same values, spelt another way
        _vote(moves, edit)
    else:
        _adopt(moves, edit, review)
    for decision in behind:
        decided(moves, decision)


def _adopt(moves: Moves, edit: Decision, review: Review) -> None:
    call, record, before = moves.call, moves.record, moves.record.arguments
    moves.settle_request(f"{edit.by} edited the arguments, which made a new request.")
    rules.end_claim(moves.state, call, None)
    if review.key in moves.state.released.claims:
        call.holding = None  # the other call holds the new key, and the old one goes to whoever asks next
    record.written = record.written or clip(compact_json(before), limits.NOTE_CHARS)
    record.arguments, call.key, call.edited = review.args, review.key, True
    call.edit, call.deciders = (
        Edit(by=edit.by, before=before),
        rules.heeded(moves.journal, review.deciders),
    )
    if starts_sharing(moves):
        _rule(moves, edit, "settled", "The edit makes this a repeat of another call; it runs once.")
    else:
        _ask(moves, review, [])
        _vote(moves, edit)
