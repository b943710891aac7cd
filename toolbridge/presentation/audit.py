"""An audit record in words: each version of its arguments, who saw which, and what came of it."""

from toolbridge.records.audit import AuditRecord
from toolbridge.records.base import Arguments
from toolbridge.records.erasure import ERASED
from toolbridge.records.text import compact_json, describe

from .decisions import decision_sentence


def subject_text(record: AuditRecord) -> str:
    """What the call was about in the end. An edit that made it a repeat had no preview."""
    call = record.call
    if record.erased:
        return ERASED
    if record.is_act:
        return describe(call.tool.removeprefix("toolbridge."), call.arguments)
    shown = [request.preview for request in call.requests if request.args == call.arguments]
    return shown[-1] if shown else describe(call.tool, call.arguments, 200)


def outcome_text(record: AuditRecord) -> str:
    call = record.call
    if call.outcome is None:
        return {None: "unknown", 0: "stopped"}.get(record.effects, "ok")
    return "repeat" if call.outcome == "ok" and (call.repeats or call.shared_from) else call.outcome


def _versions(record: AuditRecord) -> list[tuple[Arguments, str]]:
    versions: list[tuple[Arguments, str]] = []
    for request in record.call.requests:
        if request.kind == "approval" and (request.args, request.preview) not in versions:
            versions.append((request.args, request.preview))
    if versions and versions[-1][0] != record.call.arguments:
        versions.append((record.call.arguments, ""))
    return versions


def version_lines(record: AuditRecord) -> list[str]:
    """Empty if the call never changed."""
    versions = _versions(record)
    lines = [f"{n}: {compact_json(args)} {preview}".strip() for n, (args, preview) in enumerate(versions, 1)]
    return lines if len(lines) > 1 else []


def decision_lines(record: AuditRecord) -> list[str]:
    """If the call changed, each says which version that person had before them."""
    if record.is_act:
        return [": ".join(filter(None, [record.call.asked_by, record.call.result]))]
    versions, requests = _versions(record), {request.id: request for request in record.call.requests}
    lines = []
    for decision in record.decisions:
        line, request = decision_sentence(decision), requests.get(decision.request_id)
        if len(versions) > 1 and request and request.kind == "approval":
            line += f" (saw version {versions.index((request.args, request.preview)) + 1})"
        lines.append(line)
    return lines
