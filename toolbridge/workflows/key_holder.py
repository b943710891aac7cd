"""The workflow that remembers one key across runs. Its ID is the lock: only one can run."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

from toolbridge.records import names
from toolbridge.records.keys import Forgetting, HeldKey, KeyAnswer, KeyChange

TREE_KEY_TIME = timedelta(days=1)
"""A tree's key is kept for this long again and again, until the tree has ended."""
_LOOK_AGAIN = timedelta(hours=1)


def apply(held: HeldKey, change: KeyChange) -> KeyAnswer:
    """Make the change, if the key's state allows it. Making it twice is the same as making it once."""
    asker = change.claimant
    if held.result is not None:
        assert held.attempt is not None
        may_read = held.attempt.id == asker.id or held.attempt.fingerprint == asker.fingerprint
        return KeyAnswer(status="done", other=held.attempt, result=held.result if may_read else None)
    anothers_attempt = held.attempt and held.attempt.id not in (asker.id, change.cleared)
    if change.action == "done":
        held.owner, held.attempt, held.result = None, asker, change.result or ""
        held.until = change.at + change.remember
    elif change.action in ("free", "leave"):
        if held.owner and held.owner.id == asker.id:
            held.owner = None
            if change.action == "free" and not anothers_attempt:
                held.attempt = None
    elif held.owner and held.owner.id not in (asker.id, change.replaces):
        return KeyAnswer(status="open", other=held.owner)
    else:
        held.owner, held.until = asker, change.at + change.remember
        if anothers_attempt:
            return KeyAnswer(status="doubt", other=held.attempt)
        if change.action == "begin":
            held.attempt = asker
    return KeyAnswer(status="granted", forgotten=held.forgotten)


@workflow.defn(name=names.KEY_WORKFLOW, sandboxed=False)
class KeyHolder:
    """It ends when its key is free. Its memo always has its state, to be read with no worker."""

    @workflow.init
    def __init__(self, held: HeldKey) -> None:
        self._held = held
        self._changes = 0

    @workflow.run
    async def run(self, _: HeldKey) -> None:
        held = self._held  # the change that started this workflow has been made by now
        while held.state != "free" and held.until:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(held, memo={names.KEY_MEMO: held})
            if workflow.now() < held.until:
                await self._next_change(held.until - workflow.now())
            else:
                await self._expire()

    async def _next_change(self, patience: timedelta) -> None:
        seen = self._changes
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self._changes != seen, timeout=patience)

    async def _expire(self) -> None:
        """Unless its call or its tree is still open, which may take longer than the key is remembered."""
        held, seen = self._held, self._changes
        is_open = (held.owner or held.tree) is not None and await workflow.execute_activity(
            names.CLAIMANT_IS_OPEN,
            held,
            result_type=bool,
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=10)),
        )
        if self._changes != seen:
            return
        if is_open:
            held.until = workflow.now() + (TREE_KEY_TIME if held.tree else _LOOK_AGAIN)
        else:
            held.owner = held.attempt = held.result = None
        self._changed()

    @workflow.update
    def change(self, change: KeyChange) -> KeyAnswer:
        before = self._held.model_copy()
        answer = apply(self._held, change)
        if self._held != before:
            self._changed()
        return answer

    @workflow.update
    def forget(self, forgetting: Forgetting, owner_id: str | None) -> None:
        """`owner_id` is the owner that the operator found to be gone, if there was one."""
        held = self._held
        if held.owner and held.owner.id != owner_id:
            raise ApplicationError(f"The run {held.owner.workflow_id!r} has just taken the key.")
        held.owner = held.attempt = held.result = None
        held.forgotten = forgetting
        self._changed()

    def _changed(self) -> None:
        self._changes += 1
        workflow.upsert_memo({names.KEY_MEMO: self._held})
