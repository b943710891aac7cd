"""Claiming an idempotency key from the workflow that holds it across runs."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import activity
from temporalio.client import (
    Client,
    WithStartWorkflowOperation,
    WorkflowQueryFailedError,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.keys import Claimant, HeldKey, KeyAnswer, KeyChange, KeyTask, Tree
from toolbridge.settings import Settings
from toolbridge.temporal.labels import label, unformatted
from toolbridge.workflows.key_holder import KeyHolder
from toolbridge.workflows.run import AgentRun

_PATIENCE = timedelta(seconds=20)


class Holder:
    """One key's holder. Deployments in a namespace are told apart by their queue prefix."""

    def __init__(
        self, temporal: Client, settings: Settings, tool: str, key: str, tree: Tree | None = None
    ) -> None:
        self._temporal, self._queue, self._tool, self._key = temporal, settings.task_queue, tool, key
        self._tree = tree
        self.id = f"toolbridge-key-{digest(tree.first_run_id if tree else settings.queue_prefix, key)[:32]}"

    async def read(self) -> HeldKey:
        """From the memo, which outlives a holder that is terminated, so that its successor knows as much."""
        try:
            description = await self._temporal.get_workflow_handle(self.id).describe()
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            return HeldKey(tool=self._tool, key=self._key, tree=self._tree)
        held: HeldKey = await description.memo_value(names.KEY_MEMO, type_hint=HeldKey)
        if held.until and held.until < datetime.now(UTC) and not (held.owner or held.tree):
            held.attempt = held.result = None
        return held

    async def change(self, change: KeyChange) -> KeyAnswer:
        answer: KeyAnswer = await self.update(KeyHolder.change, change)
        if answer.status == "open" and answer.other and not await self.is_open(answer.other):
            answer = await self.update(
                KeyHolder.change, change.model_copy(update={"replaces": answer.other.id})
            )
        return answer

    async def update(self, update: Any, *args: object) -> Any:
        held = await self.read()
        start = WithStartWorkflowOperation(
            KeyHolder.run,
            held,
            id=self.id,
            task_queue=self._queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            memo={names.KEY_MEMO: held},
            static_summary=label(unformatted(f"Remembers a key of {self._tool}")),
        )
        async with asyncio.timeout(_PATIENCE.total_seconds()):
            return await self._temporal.execute_update_with_start_workflow(
                update, args=args, start_workflow_operation=start
            )

    async def tree_is_open(self) -> bool:
        if self._tree is None:
            return False
        try:
            root = await self._temporal.get_workflow_handle(self._tree.workflow_id).describe()
        except RPCError as error:
            return error.status is not RPCStatusCode.NOT_FOUND
        return root.close_time is None

    async def is_open(self, claimant: Claimant) -> bool:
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


class ClaimActivities:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def _holder(self, of: KeyTask | HeldKey, key: str) -> Holder:
        return Holder(activity.client(), self._settings, of.tool, key, of.tree)

    @activity.defn(name=names.CLAIM)
    async def claim(self, task: KeyTask) -> KeyAnswer:
        with heartbeats():
            answer = await self._holder(task, task.key).change(task.change)
            if task.instead_of and answer.status in ("granted", "doubt"):
                unwanted = task.instead_of if answer.status == "granted" else task.key
                await self._holder(task, unwanted).change(task.change.model_copy(update={"action": "leave"}))
        return answer

    @activity.defn(name=names.CLAIMANT_IS_OPEN)
    async def claimant_is_open(self, held: HeldKey) -> bool:
        holder = self._holder(held, held.key)
        return await holder.tree_is_open() or (held.owner is not None and await holder.is_open(held.owner))
