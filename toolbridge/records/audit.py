"""The record of a call that outlasts its run. docs/audit.md gives the stored format."""

from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import computed_field

from . import names
from .base import Packable, Record, digest
from .calls import Call, Effect, Finding
from .decisions import Decision
from .signatures import Origin
from .tenants import tenant_of
from .undo import UndoTarget

_BEGAN = ("ok", "pending", "unknown")
_ACT = "toolbridge."  # no tool's name can begin so


def archive_workflow_id(record_id: str) -> str:
    return f"{names.ARCHIVE_WORKFLOW}-{record_id}"


class AuditRecord(Packable):
    version: Literal[1] = 1
    ended_at: datetime
    run: Origin
    parent: str | None = None
    """The run that handed this one its task."""
    effect: Effect
    call: Call
    """Its `outcome` is `None` if its run was terminated or reset first."""
    record_id: str | None = None
    revision: int | None = None
    """Set if a late result has completed the record. Only the highest is read."""
    may_repeat: bool | None = None
    """Another record's attempt had the same idempotency key, so either may have had the effect."""

    erased: bool | None = None
    """It was stripped of personal data, so its signatures can no longer be checked."""
    undoes: str | None = None
    """For an undo, the ID of the record whose effect it takes back."""
    undoable: UndoTarget | None = None
    """On its way to a place of its own in the store. No record that is read has it."""

    @classmethod
    def of_act(
        cls, act: str, run: Origin, at: datetime, *, by: str | None, reason: str | None, **about: object
    ) -> Self:
        """What a person did apart from any call, such as a cancellation. It is stored as a call of ours."""
        call = Call(
            id=act,
            tool=f"{_ACT}{act}",
            arguments=about,
            step=0,
            asked_by=by or "",
            result=reason or "",
            outcome="ok",
            started_at=at,
        )
        return cls(ended_at=at, run=run, effect="once", call=call)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tenant(self) -> str | None:
        return tenant_of(self.run.workflow_id)

    @property
    def is_act(self) -> bool:
        return self.call.tool.startswith(_ACT)

    @property
    def people(self) -> list[str]:
        """Who started the run or did the act, and who sent a decision, even one that was refused."""
        first = self.call.asked_by if self.is_act else self.run.started_by
        return list(filter(None, [first, *(v.decision.by for v in self.call.decisions if v.decision)]))

    @property
    def effects(self) -> int | None:
        """How many times this very call had its effect, or minus that for an undo. `None` if nobody knows."""
        times = self._times()
        return -times if times and self.call.undoes else times

    def _times(self) -> int | None:
        call = self.call
        if self.is_act or self.effect == "read" or call.child or call.steps is not None:
            return 0
        if self.may_repeat:
            return None
        unexpected = {f.attempt for f in call.findings if f.status == "happened" and f.contradicts}
        if call.outcome is None:
            statuses = {attempt.status for attempt in call.attempts}
            return 1 if "ok" in statuses else None if statuses & {"unknown", "pending"} else 0
        own = int(call.outcome in ("ok", "undone") and not (call.repeats or call.shared_from))
        last = max((n for n, made in enumerate(call.attempts, 1) if made.status in _BEGAN), default=None)
        if last in unexpected:  # the late result is what ended the call
            own = 0
        return min(own + len(unexpected), 1) if self.effect == "idempotent" else own + len(unexpected)

    def amended(self, finding: Finding) -> Self:
        """With what was learned later of one of its attempts. That ends a call that its run left open."""
        call, undoable = (
            self.call.model_copy(deep=True),
            self.undoable and self.undoable.model_copy(deep=True),
        )
        raw, finding = finding.raw, finding.model_copy(update={"raw": None})
        if not any((f.attempt, f.status) == (finding.attempt, finding.status) for f in call.findings):
            call.findings.append(finding)
        ruled_out = {f.attempt for f in call.findings if f.status == "not_happened"}
        lost = {n for n, made in enumerate(call.attempts, 1) if made.status in ("unknown", "pending")}
        if call.outcome is None and (finding.status == "happened" or (ruled_out and lost <= ruled_out)):
            call.outcome, call.result = "ok" if finding.status == "happened" else "error", finding.text
        for effect in undoable.effects if undoable and self.call.outcome is None and call.outcome else ():
            effect.state, effect.result = "happened" if call.outcome == "ok" else "not_happened", raw
        call.outcome = "undone" if finding.status == "undone" else call.outcome
        return self.model_copy(update={"call": call, "undoable": undoable})

    @property
    def id(self) -> str:
        """Formats 1 and 2 stored no ID."""
        ended_at = self.ended_at.astimezone(UTC).isoformat()
        return self.record_id or digest(self.run.workflow_id, self.run.seal, self.call.id, ended_at)[:24]

    @property
    def workflow_id(self) -> str:
        """That of the workflow that writes it."""
        return archive_workflow_id(self.id)

    @property
    def decisions(self) -> list[Decision]:
        """Those that counted."""
        return [v.decision for v in self.call.decisions if v.decision and v.status != "refused"]


class OpenRecord(Record):
    """The archive's question about a call that has not said that it ended, and the answer."""

    workflow_id: str
    run_id: str
    """The execution in which the record was begun."""
    record_id: str
    is_open: bool = False
    record: AuditRecord | None = None
    """All that a run which will never end the call knows of it."""
