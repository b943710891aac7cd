"""Reaching the lock of a key: reserving it, marking it, and committing or releasing it."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from temporalio import activity
from temporalio.client import (
    Client,
    WithStartWorkflowOperation,
    WorkflowQueryFailedError,
)
from temporalio.common import SearchAttributePair, TypedSearchAttributes, WorkflowIDConflictPolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.activities.archive import amend
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.registry import Registry
from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.keys import REMEMBERED_FOR, Forgetting, HeldKey, KeyAnswer, KeyChange, KeyOwner, Tree
from toolbridge.records.tasks import KeyHandover, KeyTask
from toolbridge.records.tenants import prefix_of
from toolbridge.settings import Settings
from toolbridge.temporal.finding import described, if_found
from toolbridge.temporal.labels import label, unformatted
from toolbridge.temporal.priorities import CALL_PRIORITY
from toolbridge.temporal.updates import update_running, update_with_start
from toolbridge.workflows.locks.key import KeyLock, KeyLockInput, apply
from toolbridge.workflows.run.visibility import AGENT
from toolbridge.workflows.run.workflow import AgentRun

from .results import fit_to_store

_PATIENCE = timedelta(seconds=20)


class KeyLockClient:
    """One key's lock. Deployments in a namespace are told apart by their queue prefix."""

    def __init__(
        self, temporal: Client, settings: Settings, tool: str, key: str, tree: Tree | None = None
    ) -> None:
        self._temporal, self._queue, self.tool, self._key = temporal, settings.task_queue, tool, key
        self._tree = tree
        self.id = f"toolbridge-key-{digest(tree.first_run_id if tree else settings.queue_prefix, key)[:32]}"

    async def read(self) -> HeldKey:
        """From the memo, which outlives a lock that is terminated, so that its successor knows as much."""
        if (description := await described(self._temporal.get_workflow_handle(self.id))) is None:
            return HeldKey(tool=self.tool, key=self._key, tree=self._tree)
        held: HeldKey = await description.memo_value(names.KEY_MEMO, type_hint=HeldKey)
        if held.until and held.until < datetime.now(UTC) and not (held.owner or held.tree):
            held.clear()
        return held

    async def change(self, change: KeyChange) -> KeyAnswer:
        answer = await self._change(change)
        if answer.status == "open" and answer.other and not await self.is_open(answer.other):
            answer = await self._change(change.model_copy(update={"replaces": answer.other.id}))
        return answer

    async def _change(self, change: KeyChange) -> KeyAnswer:
        """A lock that is not running is started with the change made. Temporal lets only one start win."""
        lock = self._temporal.get_workflow_handle(self.id)
        async with asyncio.timeout(_PATIENCE.total_seconds()):
            while True:
                with if_found():
                    return cast(KeyAnswer, await update_running(lock, KeyLock.change, [change]))
                answer = apply(held := await self.read(), change)
                with suppress(WorkflowAlreadyStartedError):
                    await self._temporal.start_workflow(KeyLock.run, **self._start(held))
                    return answer

    async def update(self, update: Any, *args: object) -> Any:
        start = WithStartWorkflowOperation(
            KeyLock.run,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            **self._start(await self.read()),
        )
        async with asyncio.timeout(_PATIENCE.total_seconds()):
            return await update_with_start(self._temporal, start, update, args)

    def _start(self, held: HeldKey) -> dict[str, Any]:
        mark = prefix_of(held.tenant)  # by which a tenant's keys are listed
        return {
            "arg": KeyLockInput.of(held),
            "id": self.id,
            "task_queue": self._queue,
            "memo": {names.KEY_MEMO: held},
            "search_attributes": TypedSearchAttributes([SearchAttributePair(AGENT, mark)]) if mark else None,
            "static_summary": label(unformatted(f"Remembers a key of {self.tool}")),
            "priority": CALL_PRIORITY,  # a call waits for it, so it must not wait behind new runs
        }

    async def tree_is_open(self) -> bool:
        if self._tree is None:
            return False
        try:
            root = await self._temporal.get_workflow_handle(self._tree.workflow_id).describe()
        except RPCError as error:
            return error.status is not RPCStatusCode.NOT_FOUND
        return root.close_time is None

    async def is_open(self, claimant: KeyOwner) -> bool:
        """Whether the call may still use the key. A run that does not answer is taken to want it."""
        run = self._temporal.get_workflow_handle(claimant.workflow_id)
        try:
            if (await run.describe()).close_time:
                return False
            wanted: bool = await run.query(
                AgentRun.wants_key, args=[claimant, self._key], rpc_timeout=_PATIENCE
            )
        except RPCError as error:
            return error.status is not RPCStatusCode.NOT_FOUND
        except WorkflowQueryFailedError:
            return True
        return wanted


class KeyActivities:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def _lock(self, tool: str, key: str, tree: Tree | None = None) -> KeyLockClient:
        return KeyLockClient(activity.client(), self._registry.settings, tool, key, tree)

    @activity.defn(name=names.CLAIM)
    async def change(self, task: KeyTask) -> KeyAnswer:
        if task.reader is None:  # a run of format 2 wrote it, and will ask again once it has moved up
            return KeyAnswer(status="failed")
        with heartbeats():
            lock = self._lock(task.tool, task.key)
            if task.tree:
                await self._take_from_tree(lock, self._lock(task.tool, task.key, task.tree))
            for record_id, finding in (task.settled or {}).items():
                await amend(activity.client(), record_id, finding)
            answer = await lock.change(task.change)
            if task.instead_of:
                await self._give_up_one(task, task.instead_of, answer)
            elif answer.result is not None and task.change.action in ("claim", "begin"):
                fit = await fit_to_store(self._registry, task.reader, answer.result)
                answer.result, answer.whole, answer.blocked = fit.text, fit.whole, fit.blocked
        return answer

    async def _give_up_one(self, task: KeyTask, present: str, answer: KeyAnswer) -> None:
        """An edit leaves the call with its new key or its present one, and never with both."""
        answer.result, leave = None, task.change.model_copy(update={"action": "leave"})
        if answer.status == "granted" or answer.repeats_call_of(task.change.claimant):
            await self._lock(task.tool, present).change(leave)
        elif answer.status == "doubt":
            await self._lock(task.tool, task.key).change(leave)

    async def _take_from_tree(self, lock: KeyLockClient, of_tree: KeyLockClient) -> None:
        """In format 2, a tree of sub-agents held its keys in locks of its own."""
        held, now = await of_tree.read(), datetime.now(UTC)
        if held.state != "free":
            await lock.update(KeyLock.adopt, held.model_copy(update={"until": now + REMEMBERED_FOR}))
            moved = Forgetting(by="toolbridge", reason="The key's own lock has it now.", at=now)
            await of_tree.update(KeyLock.forget, moved, held.owner and held.owner.id)

    @activity.defn(name=names.ADOPT_KEYS)
    async def adopt(self, handover: KeyHandover) -> None:
        with heartbeats():
            for held in handover.keys:
                await self._lock(held.tool, held.key).update(KeyLock.adopt, held)

    @activity.defn(name=names.OWNER_IS_OPEN)
    async def owner_is_open(self, held: HeldKey) -> bool:
        lock = self._lock(held.tool, held.key, held.tree)
        return await lock.tree_is_open() or (held.owner is not None and await lock.is_open(held.owner))
