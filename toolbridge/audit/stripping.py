"""What is left of a record when its customer is erased: that the call was made, and who decided it."""

from toolbridge.records.audit import AuditRecord
from toolbridge.records.erasure import ERASED

_LAST_REVISION = 999


def stripped(record: AuditRecord) -> AuditRecord:
    """It names what stays, so a field that is added to a record goes unless it is added here."""
    call = record.call
    facts = {"id", "tool", "step", "asked_by", "outcome", "approved_by", "started_at", "duration"}
    links = {"shared_from", "repeats", "child", "steps", "saga", "undoes"}
    decision = {"request_id", "action", "by", "groups", "happened", "sent_at"}
    left = call.model_dump(include=facts | links) | {
        "arguments": {},
        "result": ERASED,
        "attempts": [each.model_dump(include={"status", "started_at", "ended_at"}) for each in call.attempts],
        "findings": [
            each.model_dump(include={"status", "attempt"}) | {"contradicts": each.contradicts and ERASED}
            for each in call.findings
        ],
        "decisions": [
            each.model_dump(include={"status": True, "at": True, "decision": decision}) | {"message": ERASED}
            for each in call.decisions
        ],
    }
    run = record.run.model_dump(include={"workflow_id", "agent"}) | {"context": {}, "seal": ERASED}
    return AuditRecord.model_validate(
        record.model_dump(include={"ended_at", "parent", "effect", "may_repeat", "undoes"})
        | {"run": run, "call": left, "record_id": record.id, "revision": _LAST_REVISION, "erased": True}
    )
