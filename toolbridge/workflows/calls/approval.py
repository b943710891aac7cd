"""Requests to people, the rules that their decisions must pass, and the record of each verdict."""

from datetime import datetime, timedelta
from typing import Any, Literal

from toolbridge.records import limits
from toolbridge.records.base import Arguments, digest
from toolbridge.records.decisions import Decision, Request, RequestKind, Verdict
from toolbridge.records.people import Deciders
from toolbridge.records.proofs import FLAWS, Subject
from toolbridge.records.state import OpenCall
from toolbridge.records.text import compact_json, describe, public
from toolbridge.workflows.journal import Journal, remember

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
    deciders = call.deciders or Deciders()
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


def heeded(journal: Journal, deciders: Deciders | None) -> Deciders | None:
    """A released worker that held the run knew nothing of them."""
    return deciders if deciders and journal.patched("deciders") else None


def subject_of(journal: Journal, request: Request, edit: Arguments | None = None) -> Subject:
    """An edit's preview is not known until the edit has been reviewed."""
    args, preview = (request.args, request.preview) if edit is None else (edit, "")
    return Subject(run=journal.origin, call_id=request.call_id, tool=request.tool, args=args, preview=preview)


def lack_of_standing(journal: Journal, request: Request, decision: Decision) -> str | None:
    """Why the sender is not to be heard. Until the signature is checked, a name and groups prove nothing."""
    if flaw := journal.flaw_in(subject_of(journal, request, decision.args), decision):
        return FLAWS[flaw]
    return request.why_not(decision.by, decision.groups)


def for_the_record(request: Request) -> Request:
    """Without what only an open request needs. The story's `request` event has it all."""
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
