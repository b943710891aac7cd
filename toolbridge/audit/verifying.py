"""Checking an archived call against the signatures in it."""

from collections.abc import Collection, Iterator
from typing import Literal

from toolbridge.errors import ToolbridgeError
from toolbridge.records.audit import AuditRecord
from toolbridge.records.decisions import Decision, Request
from toolbridge.records.people import person
from toolbridge.records.signatures import SignatureError, Subject
from toolbridge.signing import signature_error_in

Verification = Literal["verified", "no decision", "erased"] | SignatureError
SOUND: tuple[Verification, ...] = ("verified", "no decision", "erased")
_WORST_FIRST: tuple[SignatureError, ...] = ("altered", "untrusted", "unsigned")


def require_keys(trusted: Collection[bytes]) -> None:
    if not trusted:
        raise ToolbridgeError("To check signatures, set TOOLBRIDGE_TRUSTED_KEYS, with past keys too.")


def verification_of(record: AuditRecord, trusted: Collection[bytes]) -> Verification:
    if record.erased and not (record.call.arguments or record.call.requests):
        return "erased"
    errors = {_signature_error_of(record, decision, trusted) for decision in record.decisions}
    if worst := next((error for error in _WORST_FIRST if error in errors), None):
        return worst
    if not _ran_as_approved(record, trusted):
        return "altered"
    return "verified" if record.decisions else "no decision"


def _signature_error_of(
    record: AuditRecord, decision: Decision, trusted: Collection[bytes]
) -> SignatureError | None:
    error: SignatureError | None = "altered"
    for subject in _subjects(record, decision):
        if (error := signature_error_in(trusted, subject, decision)) is None:
            break
    return error


def _subjects(record: AuditRecord, decision: Decision) -> Iterator[Subject]:
    """What the person may have seen: their request or, if they edited it, what that became."""
    call = record.call
    if record.is_act:
        yield _as_run(record)
    for request, following in zip(call.requests, [*call.requests[1:], None], strict=False):
        if request.id == decision.request_id:
            yield _shown_by(record, request)
            if decision.action == "approve":
                if decision.args is not None and not decision.seen:  # the same values, spelt another way
                    yield _shown_by(record, request).model_copy(update={"preview": ""})
                edited = _shown_by(record, following) if following else _as_run(record)
                edited.salt = request.salt
                yield edited if decision.seen else edited.model_copy(update={"preview": ""})


def _shown_by(record: AuditRecord, request: Request) -> Subject:
    return _as_run(record).model_copy(
        update={"args": request.args, "preview": request.preview, "salt": request.salt}
    )


def _as_run(record: AuditRecord) -> Subject:
    call = record.call
    salt = call.requests[-1].salt if call.requests else None
    return Subject(run=record.run, call_id=call.id, tool=call.tool, args=call.arguments, salt=salt)


def _ran_as_approved(record: AuditRecord, trusted: Collection[bytes]) -> bool:
    """Everyone in `approved_by` signed for the values that ran, and they are as many as were asked for."""
    call = record.call
    approvals = [decision for decision in record.decisions if decision.action == "approve"]
    signers = {
        person(vote.by) for vote in approvals if signature_error_in(trusted, _as_run(record), vote) is None
    }
    approvers = set(map(person, call.approved_by))
    asked = next((request for request in reversed(call.requests) if request.kind == "approval"), None)
    began = [a.started_at for a in call.attempts if a.status in ("ok", "pending", "unknown")]
    needed = asked.quorum if asked and any(at >= asked.opened_at for at in began) else 0
    return approvers <= signers and len(approvers) >= needed
