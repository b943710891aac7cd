"""What runs and requests are filtered by, the same from Python, the command line and the console."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Any

from pydantic import BaseModel

from toolbridge.records import limits, names
from toolbridge.records.decisions import Request, RequestKind
from toolbridge.records.runs import Ending, RunState
from toolbridge.temporal.search import Index, Sought, has_text, has_values
from toolbridge.workflows.run.visibility import tool_entry

STATES: dict[RunState, str] = {
    "running": f"{names.IS_OPEN} AND {names.WAITING_ATTRIBUTE} IS NULL",
    "waiting": f"{names.IS_OPEN} AND {names.WAITING_ATTRIBUTE} IS NOT NULL",
    "completed": "ExecutionStatus = 'Completed'",
    "failed": "ExecutionStatus IN ('Failed', 'TimedOut')",
    "cancelled": "ExecutionStatus = 'Canceled'",
    "terminated": "ExecutionStatus = 'Terminated'",
}
LATEST = "ExecutionStatus != 'ContinuedAsNew'"


class Filter(BaseModel):
    """All that is set must hold."""

    search: str | None = None
    """A run's ID, or any whole value in its context."""
    context: Sought | None = None
    agent: str | None = None
    tool: str | None = None
    since: date | None = None
    until: date | None = None
    """With `since`, the UTC days on which the run may have started or the request opened."""

    def fits_context(self, run_id: str, context: Mapping[str, Any] | None) -> bool:
        if self.context and not has_values(context or {}, self.context):
            return False
        return not self.search or run_id in self._ids() or has_text(context or {}, self.search)

    def _ids(self) -> list[str]:
        """What was typed, and that without the spaces that pasting adds."""
        typed = dict.fromkeys([self.search or "", (self.search or "").strip()])
        return [id for id in typed if id.isprintable() and len(id) <= limits.ID_BYTES]


class RequestFilter(Filter):
    kind: RequestKind | None = None

    def fits(self, request: Request) -> bool:
        return (
            self.agent in (None, request.agent)
            and self.tool in (None, request.tool)
            and self.kind in (None, request.kind)
            and (self.since or date.min) <= request.opened_at.date() <= (self.until or date.max)
            and self.fits_context(request.workflow_id, request.context)
        )


class RunFilter(Filter):
    state: RunState | None = None
    ending: Ending | None = None

    def query(self, index: Index | None) -> str:
        """It can find more than it should, so check `fits_context`. With no index, `search` finds IDs."""
        clauses = [STATES[self.state] if self.state else LATEST]
        if self.agent is not None:
            clauses.append(_among(names.AGENT_ATTRIBUTE, [self.agent]))
        if self.ending:
            clauses.append(_among(names.ENDING_ATTRIBUTE, [self.ending]))
        if self.since:
            clauses.append(f"StartTime >= '{self.since}T00:00:00Z'")
        if self.until:
            clauses.append(f"StartTime <= '{self.until}T23:59:59.999999Z'")
        if self.tool is not None:
            clauses.append(_among(names.INDEX_ATTRIBUTE, [tool_entry(self.tool)]))
        if self.context and index:
            clauses += [_among(names.INDEX_ATTRIBUTE, any_of) for any_of in index.for_values(self.context)]
        if self.search:
            either = [_with_id(id) for id in self._ids() or [""]]
            either += [_among(names.INDEX_ATTRIBUTE, index.for_text(self.search))] if index else []
            clauses.append(f"({' OR '.join(either)})")
        return " AND ".join(clauses)


def _with_id(id: str) -> str:
    """Temporal misreads a backslash or a double quote in a value, so such an ID is sought by its start."""
    start = re.split(r'[\\"]', id)[0].replace("'", "''")
    if '"' in id or "\\" in id:
        return f"WorkflowId STARTS_WITH '{start}'" if start else "WorkflowId IS NOT NULL"
    return f"WorkflowId = '{start}'"


def _among(attribute: str, values: list[str]) -> str:
    escaped = (value.replace("\\", "\\\\").replace("'", "\\'") for value in values)
    return f"""{attribute} IN ('{"', '".join(escaped)}')"""
