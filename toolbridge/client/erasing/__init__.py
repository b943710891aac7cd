"""Erasing a customer. Whatever leads to a piece of their data goes after it, so a crash loses no trail."""

import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from temporalio.client import Client

from toolbridge.client.starting import checked
from toolbridge.records import names
from toolbridge.records.audit import AuditRecord
from toolbridge.records.erasure import Erasure
from toolbridge.records.signatures import Origin
from toolbridge.records.tenants import prefix_of
from toolbridge.settings import Settings

from .keys import CustomersKeys
from .order import Order
from .runs import CustomersRuns
from .stored import CustomersStore


async def erase(
    temporal: Client, settings: Settings, context: Mapping[str, Any], *, dry_run: bool, **fields: object
) -> Erasure:
    order = checked(Order, context=context, **fields)
    report = Erasure(dry_run=dry_run)
    runs = CustomersRuns(temporal, order, report)
    await runs.find()
    if not dry_run:
        await _put_on_record(temporal, settings, order)
    await runs.stop()
    await runs.read_histories()
    keys, stored = CustomersKeys(temporal, settings, runs), CustomersStore(temporal, settings, runs)
    await stored.find_records()
    await keys.erase()
    await stored.erase()
    await runs.delete()
    return report


async def _put_on_record(temporal: Client, settings: Settings, order: Order) -> None:
    """Before anything goes, and with the context's names but not its values."""
    run, now = Origin.apart(prefix_of(order.tenant), seal=uuid.uuid4().hex), datetime.now(UTC)
    record = AuditRecord.of_act(
        "erase", run, now, by=order.by, reason=order.reason, found_by=sorted(order.context), audit=order.audit
    )
    await temporal.start_workflow(
        names.ARCHIVE_WORKFLOW,
        record.pack(),
        id=record.workflow_id,
        task_queue=settings.task_queue,
        static_summary="Archive an erasure",
    )
