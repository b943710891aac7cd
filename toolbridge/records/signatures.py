"""What a signature covers. Stored signatures depend on every byte of `statement`."""

from datetime import UTC
from typing import Any, Literal, Self

from .base import Arguments, Record, digest
from .decisions import Decision, Request
from .handoffs import StaffAct
from .tasks import Scope
from .text import public

SignatureError = Literal["unsigned", "untrusted", "altered"]
SIGNATURE_ERRORS: dict[SignatureError, str] = {
    "unsigned": "It is not signed, and only signed decisions count. Its sender needs TOOLBRIDGE_SIGNING_KEY.",
    "untrusted": "It is signed with a key that is not in the worker's TOOLBRIDGE_TRUSTED_KEYS.",
    "altered": "Its signature does not fit: it was altered, or was made for another request.",
}


class Origin(Record):
    """The run that a call belongs to."""

    workflow_id: str
    agent: str
    context: dict[str, Any]
    """Without the names that begin with `_`."""
    started_by: str | None = None
    seal: str
    """Stands for the whole context, and tells this run from another that had the same ID."""

    @classmethod
    def apart(cls, workflow_id: str, *, seal: str) -> Self:
        """For the record of an act that was not done through a run."""
        return cls(workflow_id=workflow_id, agent="", context={}, seal=seal)

    @classmethod
    def of(cls, workflow_id: str, scope: Scope) -> Self:
        return cls(
            workflow_id=workflow_id,
            agent=scope.agent,
            context=public(scope.context),
            started_by=scope.started_by,
            seal=digest(scope.first_run_id, scope.context),
        )


class Subject(Record):
    """What a decision is about. For an edit, `args` are the new values."""

    run: Origin
    call_id: str
    tool: str
    args: Arguments
    preview: str = ""
    salt: str | None = None

    @property
    def shown(self) -> str:
        run = self.run
        return _shown(run.workflow_id, run.agent, run.context, self)


def subject_of_act(act: StaffAct, run: Origin) -> Subject:
    """As the archive stores it, under a name that no tool can have."""
    return Subject(run=run, call_id=act.action, tool=f"toolbridge.{act.action}", args=act.about)


def shown_as(request: Request, context: dict[str, Any] | None) -> str:
    """Sent back with a click, so that a run cannot show one thing and have another signed."""
    return _shown(request.workflow_id, request.agent, context or {}, request)


def _shown(workflow_id: str, agent: str, context: dict[str, Any], call: Subject | Request) -> str:
    return digest(workflow_id, agent, context, call.tool, call.args, call.preview)[:32]


def statement(subject: Subject, decision: Decision, preview_digest: str) -> bytes:
    run, sent_at = subject.run, decision.sent_at and decision.sent_at.astimezone(UTC)
    return digest(
        "toolbridge decision 1",
        [run.workflow_id, run.agent, run.context, run.started_by, run.seal],
        [subject.call_id, decision.request_id, subject.tool, subject.args, preview_digest],
        [decision.action, decision.happened, decision.result, decision.reason, decision.seen],
        [decision.by, decision.groups or [], sent_at and sent_at.isoformat(), decision.id],
        *filter(None, [subject.salt]),
    ).encode()
