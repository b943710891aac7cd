"""Making and finding audit records."""

from datetime import UTC, datetime

from tests.support.waiting import eventually
from toolbridge.records.audit import AuditRecord
from toolbridge.records.calls import Call
from toolbridge.records.signatures import Origin


async def archived(client, count, **filters):
    async def enough():
        records = [record async for record in client.audit(**filters)]
        return records if len(records) >= count else None

    return await eventually(enough)


def record(day, number=0, *, tool="pay", by=None, result="paid", **context):
    at = datetime.fromisoformat(f"{day}T12:00:00").replace(tzinfo=UTC, microsecond=number)
    made = Call(
        id="1-1", tool=tool, arguments={}, step=1, asked_by="m", started_at=at, outcome="ok", result=result
    )
    run = Origin(workflow_id=f"run-{day}-{number}", agent="agent", context=context, started_by=by, seal="0")
    return AuditRecord(ended_at=at, run=run, effect="once", call=made)
