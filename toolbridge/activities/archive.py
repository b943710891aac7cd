"""Writing an audit record to the store."""

import asyncio
import logging
from collections.abc import Callable

import zstandard
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from toolbridge.audit.archive import Archive
from toolbridge.errors import ToolbridgeError
from toolbridge.records import names
from toolbridge.records.audit import AuditRecord
from toolbridge.store.objects import Store

from .runtime.registry import Registry

logger = logging.getLogger(__name__)
_WRITE_SECONDS = 25


class ArchiveActivities:
    def __init__(self, registry: Registry, count_failure: Callable[[str], None]) -> None:
        self._registry, self._count_failure = registry, count_failure

    @activity.defn(name=names.WRITE_RECORD)
    async def write(self, packed: bytes) -> None:
        record = AuditRecord.model_validate_json(zstandard.decompress(packed))
        try:
            store = Store(self._registry.settings.store, activity.client().data_converter.payload_codec)
            async with asyncio.timeout(_WRITE_SECONDS):
                await Archive(store).add(record)
        except (ToolbridgeError, TimeoutError) as error:
            why = str(error) or "The store did not answer."
            about = {"workflow_id": record.run.workflow_id, "call_id": record.call.id, "cause": why}
            logger.error("audit record not archived yet", extra={"toolbridge": about})
            self._count_failure(record.run.agent)
            raise ApplicationError(why, category=ApplicationErrorCategory.BENIGN) from None  # it is logged
