"""The record of a call that outlasts its run. docs/audit.md gives the stored format."""

from datetime import UTC, datetime
from typing import Literal, Self

import zstandard

from . import names
from .base import Record, digest
from .calls import Call, Effect
from .decisions import Decision
from .signatures import Origin


def archive_workflow_id(record_id: str) -> str:
    return f"{names.ARCHIVE_WORKFLOW}-{record_id}"


class AuditRecord(Record):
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

    @property
    def id(self) -> str:
        """Formats 1 and 2 stored no ID."""
        ended_at = self.ended_at.astimezone(UTC).isoformat()
        return self.record_id or digest(self.run.workflow_id, self.run.seal, self.call.id, ended_at)[:24]

    @property
    def workflow_id(self) -> str:
        """That of the workflow that writes it."""
        return archive_workflow_id(self.id)

    def pack(self) -> bytes:
        return zstandard.compress(self.to_json())

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls.model_validate_json(zstandard.decompress(packed))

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
