"""Finding the keys that are held. Each has a lock workflow, whose memo says what it was taken for."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Literal, NamedTuple

from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.client import Client
from temporalio.converter import decode_typed_search_attributes

from toolbridge.activities.tools.idempotency import KeyLockClient
from toolbridge.errors import UnreadableRun
from toolbridge.presentation.values import counted
from toolbridge.records import names
from toolbridge.records.keys import HeldKey, Purpose, key_digest
from toolbridge.records.tenants import EVERYONE, Reach, prefix_of
from toolbridge.settings import Settings
from toolbridge.temporal.search import Filter
from toolbridge.workflows.run.visibility import AGENT

from .filters import SCAN, Scan, further_than
from .listing import Found, memo, rows

KeyState = Literal["claimed", "attempted", "done"]


class KeyFilter(Filter):
    state: KeyState | None = None
    scan: Scan = SCAN

    def fits(self, held: HeldKey) -> bool:
        tool_fits = self.tool is None or self.tool.strip().casefold() == held.tool.casefold()
        if not (held.holder and tool_fits and self.state in (None, held.state)):
            return False
        purpose = held.purpose or Purpose(title="")
        texts = held.tool, held.key, held.holder.workflow_id, purpose.title
        return self.matches(texts, purpose.context, purpose.args or {}) or held.key in self.digests(
            held.tool, held.tenant
        )

    def digests(self, tool: str, tenant: str | None) -> set[str]:
        """Of `search` as a whole key, or as its parts with commas between them."""
        typed, found = (self.search or "").strip(), set()
        for parts in (typed,), tuple(part.strip() for part in typed.split(",")):
            with suppress(TypeError):  # a part is empty
                found.add(key_digest(tool, parts, tenant))
        return found


async def lock_rows(
    temporal: Client, reach: Reach, where: str, page_size: int = 1000
) -> AsyncGenerator[WorkflowExecutionInfo, None]:
    """A lock's ID names no tenant, so an attribute does. Check each one's `HeldKey.tenant` too."""
    if marks := "', '".join(map(prefix_of, reach.named)):
        where += f" AND {names.AGENT_ATTRIBUTE} IN ('{marks}')"
    async with aclosing(rows(temporal, EVERYONE, where, page_size, workflow=names.KEY_WORKFLOW)) as every:
        async for info in every:
            if reach.has_run(decode_typed_search_attributes(info.search_attributes).get(AGENT) or ""):
                yield info


class ListedKeys(NamedTuple):
    keys: list[HeldKey]
    unreadable: int
    is_whole: bool


async def list_keys(temporal: Client, settings: Settings, reach: Reach, most: int) -> ListedKeys:
    """This deployment's, among the newest `most` of the namespace."""
    found, unreadable, count = [], 0, 0
    async with aclosing(lock_rows(temporal, reach, names.IS_OPEN, min(most, 1000))) as every:
        async for info in every:
            try:
                held = await memo(temporal, info.memo, names.KEY_MEMO, HeldKey)
            except UnreadableRun:
                held, unreadable = None, unreadable + 1
            if (
                held
                and reach.has(held.tenant)
                and KeyLockClient(temporal, settings, held.tool, held.key).id == info.execution.workflow_id
            ):
                found.append(held)
            if (count := count + 1) == most:
                break
    return ListedKeys(found, unreadable, count < most)


async def find_keys(
    temporal: Client,
    settings: Settings,
    reach: Reach,
    wanted: KeyFilter,
    listed: ListedKeys,
    limit: int,
    offset: int,
) -> Found[HeldKey]:
    known, caveats = {held.key: held for held in listed.keys}, []
    if wanted.search:  # a whole key is found however old it is, and before the list has it
        for tool in [wanted.tool] if wanted.tool else sorted({held.tool for held in listed.keys}):
            whole = {key for tenant in reach.tenants or [None] for key in wanted.digests(tool, tenant)}
            for key in whole - known.keys():
                with suppress(UnreadableRun):
                    known[key] = await KeyLockClient(temporal, settings, tool, key).read()
        if old := sum(held.purpose is None for held in listed.keys):
            caveats.append(f"Only the whole key and the run were searched of {counted(old, 'older key')}.")
    fitting = [held for held in known.values() if reach.has(held.tenant) and wanted.fits(held)]
    # The intent has the whole context, private names too.
    found = Found(held.shown() for held in fitting[offset : offset + limit])
    if not listed.is_whole and len(found) < limit:
        found.scan_more = further_than(wanted.scan)
        caveats.append(
            f"Only the newest {counted(wanted.scan, 'key')} were read. "
            "To find an older one, choose its tool and search for the whole key."
        )
    if listed.unreadable:
        caveats.append(
            f"{counted(listed.unreadable, 'key')} cannot be read here. A missing encryption key is one cause."
        )
    found.caveat = " ".join(caveats) or None
    return found
