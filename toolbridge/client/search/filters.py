"""What runs and requests are filtered by, the same from Python, the command line and the console."""

import re
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import Field

from toolbridge.records import limits, names
from toolbridge.records.decisions import Request, RequestKind
from toolbridge.records.runs import About, Ending
from toolbridge.records.status import RunState
from toolbridge.records.tenants import Reach, own_id, under
from toolbridge.temporal.search import Filter, Index, Search
from toolbridge.workflows.run.visibility import tool_entry

_COMPLETED, _ENDING = "ExecutionStatus = 'Completed'", names.ENDING_ATTRIBUTE
# A chat whose latest message failed is shown as failed, so it is found as failed too.
STATES: dict[RunState, str] = {
    "running": f"{names.IS_OPEN} AND {names.WAITING_ATTRIBUTE} IS NULL",
    "waiting": f"{names.IS_OPEN} AND {names.WAITING_ATTRIBUTE} IS NOT NULL",
    "completed": f"{_COMPLETED} AND ({_ENDING} IS NULL OR {_ENDING} != 'failed')",
    "failed": (
        "(ExecutionStatus IN ('Failed', 'TimedOut') OR "
        f"({_ENDING} = 'failed' AND ({_COMPLETED} OR {names.IS_OPEN})))"
    ),
    "cancelled": "ExecutionStatus = 'Canceled'",
    "terminated": "ExecutionStatus = 'Terminated'",
}
LATEST = "ExecutionStatus != 'ContinuedAsNew'"
SCAN = 2_000
"""How many runs or keys a search reads unless it is told to read more."""
MOST_SCANNED = 100_000
Scan = Annotated[int, Field(ge=1, le=MOST_SCANNED)]
EndingSought = Literal[Ending, "unanswered"]


def further_than(scan: int) -> int | None:
    return min(scan * 5, MOST_SCANNED) if scan < MOST_SCANNED else None


class RequestFilter(Filter):
    agent: str | None = None
    kind: RequestKind | None = None

    def fits(self, request: Request) -> bool:
        ids = request.id, request.workflow_id, request.parent
        texts = *ids, request.preview, request.prompt, request.agent, request.tool
        return (
            self.agent in (None, request.agent)
            and self.tool in (None, request.tool)
            and self.kind in (None, request.kind)
            and (self.since or date.min) <= request.opened_at.date() <= (self.until or date.max)
            and self.matches(texts, request.context, request.args)
        )


class RunFilter(Filter):
    agent: str | None = None
    state: RunState | None = None
    ending: EndingSought | None = None
    scan: Scan = SCAN

    def fits(self, id: str, about: About | None) -> bool:
        """The part of it that Temporal cannot judge."""
        if about is None:
            return self.matches([id], None)
        return self.matches([id, about.title, about.agent, about.by], about.context)

    def query(self, index: Index) -> str:
        """All but `search`. It can find more than it should, so check `fits`."""
        clauses = [STATES[self.state] if self.state else LATEST]
        if self.agent is not None:
            clauses.append(_among(names.AGENT_ATTRIBUTE, [self.agent]))
        if self.ending == "unanswered":
            clauses.append(f"{_ENDING} IS NOT NULL AND {_ENDING} != 'done'")
        elif self.ending:
            clauses.append(_among(_ENDING, [self.ending]))
        if self.since:
            clauses.append(f"StartTime >= '{self.since}T00:00:00Z'")
        if self.until:
            clauses.append(f"StartTime <= '{self.until}T23:59:59.999999Z'")
        if self.tool is not None:
            clauses.append(_among(names.INDEX_ATTRIBUTE, [tool_entry(self.tool)]))
        if self.context:
            clauses += with_context(index, self.context)
        return " AND ".join(clauses)

    def whole_matches(self, reach: Reach, index: Index | None) -> str:
        """A clause for the runs whose ID is `search` or, with an index, that may have it as a whole value."""
        typed = self.search or ""
        spellings = dict.fromkeys([typed, typed.strip(), typed.strip().lower(), typed.strip().upper()])
        ids = [id for id in spellings if id.isprintable() and len(own_id(id)) <= limits.ID_BYTES]
        ids += [under(tenant, id) for tenant in reach.named for id in ids]
        either = [_with_id(id) for id in ids or [""]]
        if index:
            either.append(_among(names.INDEX_ATTRIBUTE, index.for_text(Search(typed).whole_value)))
        return f"({' OR '.join(either)})"


def with_context(index: Index, context: dict[str, Any]) -> list[str]:
    return [_among(names.INDEX_ATTRIBUTE, any_of) for any_of in index.for_values(context)]


def _with_id(id: str) -> str:
    """Temporal misreads a backslash or a double quote in a value, so such an ID is sought by its start."""
    start = re.split(r'[\\"]', id)[0].replace("'", "''")
    if '"' in id or "\\" in id:
        return f"WorkflowId STARTS_WITH '{start}'" if start else "WorkflowId IS NOT NULL"
    return f"WorkflowId = '{start}'"


def _among(attribute: str, values: list[str]) -> str:
    escaped = (value.replace("\\", "\\\\").replace("'", "\\'") for value in values)
    return f"""{attribute} IN ('{"', '".join(escaped)}')"""
