"""What a call puts to people, for an approval or a doubt: opening a request, escalating it and closing it."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from toolbridge.records.base import Arguments, digest
from toolbridge.records.decisions import Request, RequestKind
from toolbridge.records.people import Terms
from toolbridge.records.text import clip, describe, public

from . import untrusted

if TYPE_CHECKING:
    from toolbridge.workflows.run.journal import Journal

    from .machine import CallMachine


def terms_of(call: CallMachine) -> Terms:
    """An attempt that another run made is judged on the terms under which it ran."""
    doubted = (call.attempts[place] for place in call.state.doubt.about) if call.state.doubt else ()
    inherited = [
        attempt.intent.terms for attempt in doubted if attempt.intent and attempt.intent.terms.preview
    ]
    return max([*inherited, call.gate.terms], key=lambda terms: terms.quorum)


def ask(call: CallMachine, kind: RequestKind, *, args: Arguments | None = None, **fields: Any) -> None:
    journal, run, record, terms = call.journal, call.journal.state, call.record, terms_of(call)
    args = record.arguments if args is None else args
    fits = terms is not call.gate.terms or args == record.arguments
    preview = (fits and terms.preview) or describe(record.tool, args)
    reset_at = run.reset_at and run.reset_at.timestamp()
    request = Request(
        id=digest(journal.first_run_id, record.id, len(record.requests), args, preview, reset_at)[:16],
        workflow_id=journal.workflow_id,
        call_id=record.id,
        kind=kind,
        agent=run.active_agent,
        tool=record.tool,
        args=args,
        preview=preview,
        prompt=journal.exchange.prompt,
        opened_at=call.now(),
        expires_at=call.state.wake_at,
        quorum=terms.quorum,
        edit=call.gate.edit,
        undoes=bool(call.state.undo or call.state.saga) or None,
        over=call.gate.over if kind == "approval" else None,
        parent=run.parent.workflow_id if run.parent else None,
        files=run.files,
        context=public(run.context),
        salt=call.state.key.salt if call.state.key else None,
        **_who_may(call),
        **(untrusted.shown_to_reviewer(call) if kind == "approval" and call.gate.unsafe else {}),
        **fields,
    )
    call.gate.request = request.model_copy(deep=True)
    record.requests.append(for_the_record(request))
    journal.add("request", call_id=record.id, request=request)


def for_the_record(request: Request) -> Request:
    """Without what only an open request needs. The `request` event has it all."""
    passing = ("args_schema", "context", "edit", "may_land_until", "reruns")
    return request.model_copy(update=dict.fromkeys(passing), deep=True)


def settle(call: CallMachine, how: str) -> None:
    assert call.gate.request is not None
    call.record.requests[-1] = request = for_the_record(call.gate.request)
    call.gate.request = None
    call.journal.state.settled[request.id] = clip(how, 500)
    call.journal.add("settled", call_id=call.record.id, request=request, text=how)


def withdraw_for_evidence(call: CallMachine) -> None:
    if call.gate.request:
        called_back = any(attempt.completed_by for attempt in call.attempts)
        how = "its callback has come" if called_back else "the worker has reported the outcome"
        settle(call, f"It was withdrawn: {how}.")
    call.hand_back()


def waited(call: CallMachine, at: datetime) -> timedelta:
    return min(at, call.now()) - (call.gate.asked_at or call.now())


def _who_may(call: CallMachine) -> dict[str, Any]:
    """The fields of a request that say so, as of now."""
    deciders, wait = terms_of(call).deciders, waited(call, call.now())
    return {
        "groups": deciders.groups_after(wait) or None,
        "excluded": deciders.excluded,
        "escalations": deciders.reached(wait) or None,
    }


def next_escalation(call: CallMachine) -> datetime | None:
    gate = call.gate
    if not (gate.request and gate.asked_at) or gate.unjudged:
        return None
    to_come = terms_of(call).deciders.escalations[len(gate.request.escalations or ()) :]
    return gate.asked_at + to_come[0].after if to_come else None


def escalate_if_due(call: CallMachine) -> None:
    if call.gate.request and (due := next_escalation(call)) and call.now() >= due:
        call.gate.request = call.gate.request.model_copy(update=_who_may(call))
        tell_of_escalation(call.journal, call.record.id, call.gate.request.model_copy(deep=True))


def tell_of_escalation(journal: Journal, call_id: str, request: Request) -> None:
    who = f"Anyone in {' or '.join(request.groups)}" if request.groups else "Any reviewer"
    journal.add("escalated", call_id=call_id, request=request, text=f"It is still open. {who} may decide.")
