"""The keys that a customer's runs hold or have asked for. Each stays held, and its lock's history goes."""

import asyncio
from collections import defaultdict

from temporalio.client import Client

from toolbridge.activities.tools.idempotency import KeyLockClient
from toolbridge.client.availability import are_serving
from toolbridge.client.search.keys import lock_rows
from toolbridge.client.search.listing import memo, rows
from toolbridge.errors import UnreadableRun
from toolbridge.records import names
from toolbridge.records.erasure import Kept
from toolbridge.records.keys import HeldKey
from toolbridge.records.tenants import EVERYONE
from toolbridge.settings import Settings
from toolbridge.temporal.finding import described
from toolbridge.workflows.locks.key import KeyLock

from .runs import SECONDS_TO_END, CustomersRuns, delete_execution

_UNSETTLED = "Its key has an attempt with no known outcome. Settle or forget the key, and erase again."
_NO_WORKER = "No worker answered for its key. Erase again once one is up."


class CustomersKeys:
    def __init__(self, temporal: Client, settings: Settings, runs: CustomersRuns) -> None:
        self._temporal, self._settings, self._runs = temporal, settings, runs

    async def erase(self) -> None:
        runs, found = self._runs, await self._find()
        locks = [(lock, await lock.read(), askers) for lock, askers in found]
        for _, held, _ in locks:
            if held.attempt and held.state == "attempted" and self._is_theirs(held):
                runs.keep(held.attempt.workflow_id, _UNSETTLED)
        for lock, held, askers in locks:
            holder = held.holder if self._is_theirs(held) else None
            if askers <= runs.kept or (holder and holder.workflow_id in runs.kept):
                continue
            if runs.report.dry_run or await self._renew(lock, held, holder.id if holder else None):
                runs.report.keys += holder is not None
            else:
                for id in askers:
                    runs.keep(id, _NO_WORKER)

    async def _find(self) -> list[tuple[KeyLockClient, set[str]]]:
        """Each lock, with the runs that lead to it. Memos find those whose runs Temporal has forgotten."""
        temporal, runs = self._temporal, self._runs
        askers: dict[tuple[str, str, str | None], set[str]] = defaultdict(set)
        locks: dict[tuple[str, str, str | None], KeyLockClient] = {}
        for id, run in runs.found.items():
            for tool, key in run.keys:
                askers[tool, key, None].add(id)
                locks[tool, key, None] = KeyLockClient(temporal, self._settings, tool, key)
        async for info in lock_rows(temporal, runs.order.reach, "WorkflowId IS NOT NULL"):
            try:
                held = await memo(temporal, info.memo, names.KEY_MEMO, HeldKey)
            except UnreadableRun as cause:
                why = f"This key may be theirs, and cannot be read here. {cause}"
                runs.report.kept.append(Kept(what=info.execution.workflow_id, why=why))
                continue
            if held and held.holder and self._is_theirs(held):
                lock = KeyLockClient(temporal, self._settings, held.tool, held.key, held.tree)
                if lock.id == info.execution.workflow_id:  # else it is another deployment's
                    place = held.tool, held.key, held.tree.first_run_id if held.tree else None
                    askers[place].add(held.holder.workflow_id)
                    locks[place] = lock
        return [(lock, askers[place]) for place, lock in locks.items()]

    def _is_theirs(self, held: HeldKey) -> bool:
        runs = self._runs
        if not (held.holder and runs.order.reach.has_run(held.holder.workflow_id)):
            return False
        if held.purpose and held.purpose.context is not None:
            return runs.order.covers(held.purpose.context)
        return held.holder.workflow_id in runs.found or held.holder.workflow_id in runs.archived

    async def _renew(self, lock: KeyLockClient, held: HeldKey, holder_id: str | None) -> bool:
        """The lock goes on in a new execution, and the earlier ones are deleted."""
        temporal, handle = self._temporal, self._temporal.get_workflow_handle(lock.id)
        if (latest := await described(handle)) is None:
            return True
        earlier = {latest.run_id}
        if latest.close_time is None or not _is_empty(held):
            if not await are_serving(temporal, self._settings.task_queue):
                return False
            try:
                earlier.add(run_id := await lock.update(KeyLock.erase, holder_id))
                ending = temporal.get_workflow_handle(lock.id, run_id=run_id)
                async with asyncio.timeout(SECONDS_TO_END):
                    while (old := await described(ending)) and not old.close_time:  # noqa: ASYNC110
                        await asyncio.sleep(0.05)
            except TimeoutError:
                return False
        listed = rows(temporal, EVERYONE, f"WorkflowId = '{lock.id}'", workflow=names.KEY_WORKFLOW)
        earlier.update([info.execution.run_id async for info in listed if info.HasField("close_time")])
        # The latest execution's memo is what holds the key, even if it has been terminated.
        latest = await described(handle)
        if latest and not (latest.close_time and _is_empty(await lock.read())):
            earlier.discard(latest.run_id)
        for run_id in earlier:
            await delete_execution(temporal, lock.id, run_id)
        return True


def _is_empty(held: HeldKey) -> bool:
    return held.state == "free" and not held.salt
