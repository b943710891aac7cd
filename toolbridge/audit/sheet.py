"""Audit records as CSV. The command line and the console both write this, so they give the same bytes."""

import csv
import io
import json
import pickle
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC
from tempfile import SpooledTemporaryFile
from typing import Any

from toolbridge.errors import UnreadableRecords
from toolbridge.presentation.audit import decision_lines, outcome_text, subject_text, version_lines
from toolbridge.records.audit import AuditRecord
from toolbridge.records.text import compact_json, visible, well_formed

from .archive import Archive, AuditFilter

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
    "record_id": lambda record: record.id,
    "undoes": lambda record: record.undoes,
    "repeats": lambda record: record.call.repeats,
    "result": lambda record: record.call.result,
}


_MOST_VALUE_COLUMNS = 200
_PLAIN = re.compile(r"[{0-9A-Za-z][ -~]*")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class Sheet:
    """The heading names every argument, so the rows wait in a temporary file until all are read."""

    def __init__(self, proof: Callable[[AuditRecord], str] | None) -> None:
        self._columns = _COLUMNS | ({"proof": proof} if proof else {})
        self._value_columns: dict[str, None] = {}
        self._rows = SpooledTemporaryFile(8_000_000)  # noqa: SIM115
        self._count = 0

    async def fill(self, archive: Archive, wanted: AuditFilter) -> None:
        """A record that cannot be read gets a row that names it, after the others."""
        with suppress(UnreadableRecords):
            async for record in archive.read(wanted):
                self._add([value(record) for value in self._columns.values()], self._values_of(record))
        for fault in archive.faults:
            row = {"outcome": "unreadable", "effects": "unknown", "result": fault}
            self._add([row.get(name) for name in self._columns], {})

    def lines(self) -> Iterator[bytes]:
        """It can be read once."""
        names = sorted(self._value_columns)
        # Without the mark that this encoding begins with, Excel reads the file in the machine's encoding.
        yield _line(map(_as_text, [*self._columns, *names])).encode("utf-8-sig")
        with self._rows as rows:
            rows.seek(0)
            for _ in range(self._count):
                cells, values = pickle.load(rows)
                yield _line(cells + [values.get(name, "") for name in names]).encode()

    def _add(self, cells: list[str | None], values: dict[str, str]) -> None:
        pickle.dump(([_as_text(cell) if cell else "" for cell in cells], values), self._rows)
        self._count += 1

    def _values_of(self, record: AuditRecord) -> dict[str, str]:
        """A column for each argument, and for each field of a result that is an object."""
        values: dict[str, Any] = {"arguments": record.call.arguments}
        if record.call.result.startswith("{"):
            with suppress(ValueError, RecursionError):
                values["result"] = json.loads(record.call.result, parse_float=str, parse_int=str)
        cells = dict(_cells(values))
        for name in cells:
            if len(self._value_columns) < _MOST_VALUE_COLUMNS:
                self._value_columns[name] = None
        return cells


def _cells(values: dict[str, Any], above: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{above}{name}.")
        elif value is not None:
            text = well_formed(value if isinstance(value, str) else compact_json(value))
            yield well_formed(above + name), text if _NUMBER.fullmatch(text) else _as_text(text)


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    if _PLAIN.fullmatch(cell):
        return cell
    cell = visible(cell)
    starts_formula = unicodedata.normalize("NFKC", cell).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if starts_formula or cell.startswith(("\t", "\n")) else cell


def _line(cells: Iterable[str]) -> str:
    """All are quoted, for spreadsheets that would split a cell at a semicolon."""
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue()
