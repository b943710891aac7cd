"""The record of a call that outlasts its run. docs/audit.md gives the stored format."""

from datetime import UTC, datetime
from typing import Literal

from .base import Record, digest
from .calls import Call, Effect
from .decisions import Decision
from .proofs import Origin


class AuditRecord(Record):
    version: Literal[1] = 1
    ended_at: datetime
    run: Origin
    parent: str | None = None
    """The run that handed this one its task."""
    effect: Effect
    call: Call

    @property
    def id(self) -> str:
        """A call that a reset makes end again has another."""
        ended_at = self.ended_at.astimezone(UTC).isoformat()
        return digest(self.run.workflow_id, self.run.seal, self.call.id, ended_at)[:24]

    @property
    def decisions(self) -> list[Decision]:
        """Those that counted."""
        return [v.decision for v in self.call.decisions if v.decision and v.status != "refused"]
