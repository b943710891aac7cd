"""The released rules for requests, completions, keys, resets and late reports."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

from toolbridge.records import limits
from toolbridge.records.base import Arguments, digest
from toolbridge.records.callbacks import Completion
from toolbridge.records.calls import Call, Finding, Outcome
from toolbridge.records.decisions import Decision, Request, RequestKind, Verdict
from toolbridge.records.keys import KeyAnswer, KeyOwner
from toolbridge.records.people import Approvers
from toolbridge.records.signatures import SIGNATURE_ERRORS
from toolbridge.records.tasks import LateReport
from toolbridge.records.text import clip, compact_json, describe, public
from toolbridge.workflows.calls.verdict import Resolution
from toolbridge.workflows.compat import Change
from toolbridge.workflows.run import billing
from toolbridge.workflows.run.journal import Journal
from toolbridge.workflows.run.state import State

from .records import Claim, OpenCall

Status = Literal["settled", "counted", "refused"]


def new_request(journal: Journal, call: OpenCall, kind: RequestKind) -> Request:
    record = call.record
    preview = call.preview or describe(record.tool, record.arguments)
    bound_to = (journal.first_run_id, record.id, len(record.requests), record.arguments, preview, call.reset)
    return Request(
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
        edit=call.edit,
        parent=journal.state.parent.workflow_id if journal.state.parent else None,
        files=journal.state.files,
        context=public(journal.state.context),
        **who_may(journal, call),
    )


def waited(journal: Journal, call: OpenCall) -> timedelta:
    return journal.now() - (call.asked_at or journal.now())


def who_may(journal: Journal, call: OpenCall) -> dict[str, Any]:
    """The fields of a request that say so, as of now."""
    deciders = call.deciders or Approvers()
    return {
        "groups": deciders.groups_after(waited(journal, call)) or None,
        "excluded": deciders.excluded,
        "escalations": deciders.reached(waited(journal, call)) or None,
    }


def next_escalation(call: OpenCall) -> datetime | None:
    if not (call.request and call.deciders and call.asked_at) or call.undecided:
        return None
    to_come = call.deciders.escalations[len(call.request.escalations or ()) :]
    return call.asked_at + to_come[0].after if to_come else None


def heeded(journal: Journal, deciders: Approvers | None) -> Approvers | None:
    """A released worker that held the run knew nothing of them."""
    return deciders if deciders and journal.format.has(Change.DECIDERS) else None


def lack_of_authority(journal: Journal, request: Request, decision: Decision) -> str | None:
    """Why the sender is not to be heard. Until the signature is checked, a name and groups prove nothing."""
    if error := journal.format.signature_error_of_next_decision():
        return SIGNATURE_ERRORS[error]
    return request.why_not(decision.by, decision.groups)


def for_the_record(request: Request) -> Request:
    """Without what only an open request needs. The `request` event has it all."""
    passing = ("args_schema", "context", "edit", "may_land_until", "reruns")
    return request.model_copy(update=dict.fromkeys(passing), deep=True)


def edits(decision: Decision, request: Request) -> bool:
    """One that names a preview is checked against it, even if it changes no value."""
    return decision.args is not None and (decision.args != request.args or decision.seen is not None)


def staleness(journal: Journal, request: Request | None, decision: Decision) -> str | None:
    """Why the decision is not about the request that is open, if it is not."""
    if decision.id in journal.state.verdicts:
        return "This decision was already received."
    if request is None or request.id != decision.request_id:
        how = journal.state.settled.get(decision.request_id)
        return f"Too late. {how}" if how else "No such request is open."
    return None


def objection(journal: Journal, call: OpenCall, request: Request, decision: Decision) -> str | None:
    if request.kind == "in_doubt":
        if decision.action != "resolve":
            return "This call is in doubt. Find out whether it happened, and resolve it."
    elif decision.action == "resolve":
        return "This call has not run. Approve or deny it."
    elif request.expires_at and decision.sent_at and decision.sent_at > request.expires_at:
        return "Too late. It was sent after the request expired."
    elif journal.halt == "blocked":
        return "Too late. A guard blocked the message."
    elif journal.halt == "interrupted":
        return "Too late. The user interrupted with a new message."
    elif journal.halt:
        return "Too late. The run was cancelled or passed its deadline."
    elif edits(decision, request) and len(call.record.requests) > limits.EDITS_PER_CALL:
        return f"The limit of {limits.EDITS_PER_CALL} edits for a call is reached."
    return None


def record_verdict(
    journal: Journal, call_id: str | None, decision: Decision | None, status: Status, why: str
) -> Verdict:
    if (
        decision and len(compact_json(decision.args)) > limits.NOTE_CHARS
    ):  # an accepted edit is in its request
        decision = decision.model_copy(update={"args": None})
    verdict = Verdict(status=status, message=why, at=journal.now(), decision=decision)
    if decision and decision.id:
        remember(journal.state.verdicts, decision.id, verdict, most=100)
    journal.add("decision", call_id=call_id, verdict=verdict)
    return verdict


def sender(completion: Completion) -> str:
    return completion.by or "A callback"


def record_completion(journal: Journal, completion: Completion | None, status: Status, why: str) -> Verdict:
    """Without its text, which no guard has seen."""
    verdict = Verdict(status=status, message=why, at=journal.now())
    if completion and completion.id:
        remember(journal.state.verdicts, completion.id, verdict, most=100)
    journal.add("completion", call_id=completion and completion.call_id, verdict=verdict)
    return verdict


def refuse_as_not_open(journal: Journal, completion: Completion) -> Verdict:
    """It is held against what people said of the call, as a late report is."""
    happened, why = completion.error is None, "Too late, or too early: no such call is open."
    said = "gave a result" if happened else "said that nothing happened"
    verdict = record_completion(journal, completion, "refused", f"{why} {sender(completion)} {said}.")
    for place, resolution in journal.state.resolutions.items():
        call_id, _, attempt = place.partition("/")
        if call_id == completion.call_id and resolution.waited and resolution.happened != happened:
            finding = Finding(
                status="happened" if happened else "not_happened",
                text=f"{sender(completion)} {said}.",
                attempt=int(attempt),
                contradicts=resolution.words,
            )
            journal.add("finding", call_id=call_id, finding=finding)
    return verdict


def conflict(state: State, record: Call, key: str | None, args: Arguments) -> str | None:
    """Why the call may not have these arguments: another call has the key, with others."""
    claim = state.released.claims.get(key or "")
    if claim is None or claim.call_id == record.id or claim.args_digest == digest(args):
        return None
    outcome = "is under way" if claim.result is None else f"gave: {clip(claim.result, 500)}"
    return (
        f"Not run: {record.tool} was already called for the same thing with other arguments, "
        f"and is done only once. That call {outcome}"
    )


def claim(state: State, call: OpenCall) -> Claim | None:
    """Take the call's key, or else return the claim of the equal call that has it."""
    if call.key is None:
        return None
    mine = Claim(call_id=call.record.id, args_digest=digest(call.record.arguments))
    first = state.released.claims.setdefault(call.key, mine)
    return None if first.call_id == mine.call_id else first


def end_claim(state: State, call: OpenCall, result: str | None) -> None:
    """Keep the result for later calls or, with none, free the key."""
    own = state.released.claims.get(call.key or "")
    if call.key and own and own.call_id == call.record.id:
        own.result = result
        if result is None:
            del state.released.claims[call.key]


def repeated(result: str) -> str:
    return f"This repeats an earlier call, and was not run again. That call gave: {result}"


def claimant(journal: Journal, call: OpenCall) -> KeyOwner:
    return KeyOwner(
        workflow_id=journal.workflow_id,
        first_run_id=journal.first_run_id,
        call_id=call.record.id,
        fingerprint=digest(call.record.arguments, journal.state.context)[:32],
    )


def is_anothers_effect(journal: Journal, call: OpenCall) -> bool:
    """The doubt is about another run's attempt, whose result this run's model may not read."""
    return call.inherited is not None and call.inherited.fingerprint != claimant(journal, call).fingerprint


def ending_for(tool: str, answer: KeyAnswer) -> tuple[Outcome, str]:
    """What the model reads of a call that was not given its key. It learns nothing of the other run."""
    if answer.status == "done" and answer.result is not None:
        return "ok", repeated(answer.result)
    why = {
        "done": f"{tool} was already done for the same thing, and is done only once.",
        "open": f"an earlier request for the same thing is still open, and {tool} is done only once.",
        "doubt": f"an earlier attempt at the same thing may have happened, and {tool} is done only once.",
    }.get(answer.status, "it could not be checked whether this was already done. Try later.")
    return "error", f"Not run: {why}"


KEY_LIFETIME = timedelta(hours=23)  # payment APIs forget a key after 24
WARNING = "The run was reset, so this call may have run before."


def may_have_run_before(state: State, call: OpenCall) -> bool:
    if state.reset_at is None or call.policy is None or call.policy.effect == "read":
        return False
    return call.cleared_at is None or call.cleared_at < state.reset_at


def found_by_attempt(call: OpenCall) -> bool:
    """An attempt has met a reset, and nobody has since found that the call did not happen."""
    return call.reset != call.cleared_reset


def hides_from_reconcile(state: State, call: OpenCall) -> bool:
    """With no `key`, the same thing may have been done in other words, and so under another reference."""
    return call.key is None and may_have_run_before(state, call)


BEGAN = ("ok", "pending")
"""What an attempt reports if it did something."""


def rests_on(state: State, call: OpenCall, attempt: int) -> bool:
    """The call is in doubt only because this attempt was lost."""
    other_causes = found_by_attempt(call) or may_have_run_before(state, call)
    return call.lost == [attempt] and not other_causes


def note(state: State, call: OpenCall, words: str, *, happened: bool) -> None:
    for attempt in call.lost or ():
        if not happened or rests_on(state, call, attempt):  # else it may be another attempt that happened
            resolution = Resolution(happened=happened, words=words, waited=bool(call.wait) or None)
            remember(state.resolutions, f"{call.record.id}/{attempt}", resolution, most=200)


def finding_of(state: State, late: LateReport, doubters: list[str]) -> Finding:
    """`doubters` have voted, short of a quorum, that the call did not happen."""
    happened = late.report.status in BEGAN
    resolution = state.resolutions.get(f"{late.call_id}/{late.attempt}")
    if doubters:
        resolution = Resolution(
            happened=False, words=f"{' and '.join(doubters)} said that it did not happen."
        )
    return Finding(
        status="unknown" if late.report.status == "pending" else "happened" if happened else "not_happened",
        text=clip(late.report.text, limits.NOTE_CHARS),
        attempt=late.attempt,
        contradicts=resolution.words if resolution and resolution.happened != happened else None,
    )


def effects_of(call: OpenCall) -> list[str]:
    record, account = call.record, call.account
    if account and not (account.unsure and record.outcome == "ok"):
        return account.effects
    if record.outcome == "ok" and record.attempts and call.policy and call.policy.effect != "read":
        return [f"{describe(record.tool, record.arguments, 200)} gave: {clip(record.result, 300)}"]
    return []


def allowance(journal: Journal) -> Decimal | None:
    if (left := billing.cost_left(journal)) is None:
        return None
    open_calls = [call for call in journal.state.released.calls if not (call.record.outcome or call.account)]
    unpromised = left - sum(call.allowance or 0 for call in open_calls)
    unstarted = sum(bool(call.policy and call.policy.agent and not call.record.child) for call in open_calls)
    return unpromised / (unstarted if journal.exchange.settings.parallel_calls else 1)


def remember(recent: dict[str, Any], key: str, value: object, *, most: int) -> None:
    """Keep the first value for each key, and forget the oldest keys."""
    recent.setdefault(key, value)
    if len(recent) > most:
        del recent[next(iter(recent))]
