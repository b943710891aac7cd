"""Audit records as rows of CSV."""

import csv
import io
import unicodedata
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from datetime import UTC

from toolbridge.presentation.audit import decision_lines, outcome_text, subject_text, version_lines
from toolbridge.records.audit import AuditRecord
from toolbridge.records.text import compact_json, visible

_COLUMNS: dict[str, Callable[[AuditRecord], str | None]] = {
    "ended_at": lambda record: record.ended_at.astimezone(UTC).isoformat(),
    "workflow_id": lambda record: record.run.workflow_id,
    "agent": lambda record: record.run.agent,
    "started_by": lambda record: record.run.started_by,
    "context": lambda record: compact_json(record.run.context),
    "call_id": lambda record: record.call.id,
    "tool": lambda record: record.call.tool,
    "arguments": lambda record: compact_json(record.call.arguments),
    "preview": lambda record: subject_text(record) if record.call.requests else None,
    "versions": lambda record: "; ".join(version_lines(record)),
    "decisions": lambda record: "; ".join(decision_lines(record)),
    "approved_by": lambda record: "; ".join(record.call.approved_by),
    "attempts": lambda record: "; ".join(attempt.status for attempt in record.call.attempts),
    "outcome": outcome_text,
    "effects": lambda record: "unknown" if record.effects is None else str(record.effects),
    "repeats": lambda record: record.call.repeats,
    "result": lambda record: record.call.result,
}


async def csv_lines(
    records: AsyncIterable[AuditRecord], proof: Callable[[AuditRecord], str] | None
) -> AsyncIterator[str]:
    columns = _COLUMNS | ({"proof": proof} if proof else {})
    yield _line(columns)
    async for record in records:
        yield _line(_as_text(value(record) or "") for value in columns.values())


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    cell = visible(cell)
    starts_formula = unicodedata.normalize("NFKC", cell).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if starts_formula or cell.startswith(("\t", "\n")) else cell


def _line(cells: Iterable[str]) -> str:
    """All are quoted, for spreadsheets that would split a cell at a semicolon."""
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue()
