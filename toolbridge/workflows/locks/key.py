"""The lock of one key, which is the only place where a key is held."""

from datetime import datetime, timedelta
from typing import Self

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

from toolbridge.records import names
from toolbridge.records.audit import AuditRecord
from toolbridge.records.base import Record, digest
from toolbridge.records.erasure import ERASED
from toolbridge.records.keys import Forgetting, HeldKey, KeyAnswer, KeyChange, Purpose
from toolbridge.records.signatures import Origin
from toolbridge.records.tenants import tenant_of
from toolbridge.records.undo import Withdrawal
from toolbridge.workflows.archive import start_archival
from toolbridge.workflows.compat import lock_is_current

from .lock import Lock

_LOOK_AGAIN = timedelta(hours=1)


def apply(held: HeldKey, change: KeyChange) -> KeyAnswer:
    """Make the change, if the key's state allows it. Making it twice is the same as making it once."""
    answer = _answer(held, change)
    held.tenant = tenant_of(held.holder.workflow_id) if held.holder else held.tenant
    return answer


def _answer(held: HeldKey, change: KeyChange) -> KeyAnswer:
    asker = change.claimant
    if held.result is not None:
        assert held.attempt is not None
        is_keeper = change.saga and held.kept_by and change.saga.id == held.kept_by.id
        if held.kept_by and held.kept_by.id == change.replaces:
            held.kept_by = None
        if (other := held.undoing or held.kept_by) and not is_keeper and change.action in ("claim", "begin"):
            return KeyAnswer(status="open", other=other)
        may_read = asker.may_read_result_of(held.attempt)
        # A saga's later steps need the whole result. So does the undo of a call that a reset has rewound.
        needs_raw = change.saga or asker.id == held.attempt.id
        result, raw = (held.result, held.raw if needs_raw else None) if may_read else (None, None)
        return KeyAnswer(
            status="done",
            other=held.attempt,
            result=result,
            raw=raw,
            salt=held.salt,
            untrusted=held.untrusted,
        )
    anothers_attempt = held.attempt and held.attempt.attempt_id not in (asker.attempt_id, change.cleared)
    if change.action == "landed" and change.salt != held.salt:
        return KeyAnswer(status="failed")
    if change.action in ("done", "landed"):
        held.owner, held.attempt, held.intent, held.result = None, asker, None, change.result or ""
        held.until, held.raw, held.kept_by = change.at + change.remember, change.raw, change.saga
        held.untrusted = change.untrusted
    elif change.action in ("free", "leave"):
        if held.owner and held.owner.id == asker.id:
            held.owner = None
            if change.action == "free" and not anothers_attempt:
                held.attempt = held.intent = held.purpose = None
    elif held.owner and held.owner.id not in (asker.id, change.replaces):
        return KeyAnswer(status="open", other=held.owner)
    else:
        held.owner, held.until = asker, change.at + change.remember
        if anothers_attempt:
            return KeyAnswer(status="doubt", other=held.attempt, intent=held.intent, salt=held.salt)
        held.purpose = change.purpose
        if change.action == "begin":
            held.attempt, held.intent = asker, change.intent
        elif change.nothing_began:
            held.attempt = held.intent = None
    return KeyAnswer(status="granted", forgotten=held.forgotten, salt=held.salt, asker=asker.attempt_id)


class KeyLockInput(HeldKey):
    """The format is no second argument, since the SDK ignores type hints if it is given fewer than it has."""

    format: int | None = None

    @classmethod
    def of(cls, held: HeldKey) -> Self:
        return cls.model_validate(dict(held) | {"format": names.FORMAT})


@workflow.defn(name=names.KEY_WORKFLOW, sandboxed=False)
class KeyLock(Lock[HeldKey]):
    @workflow.init
    def __init__(self, held: KeyLockInput) -> None:
        super().__init__(KeyLockInput.of(held), is_current=lock_is_current(held.format))

    @workflow.run
    async def run(self, held: KeyLockInput) -> None:
        await self.hold()

    @property
    def memo(self) -> dict[str, Record]:
        return {names.KEY_MEMO: self.held}

    @property
    def is_empty(self) -> bool:
        """A salt is kept for good. The system downstream may never forget the idempotency keys before it."""
        return self.held.state == "free" and not self.held.salt

    def next_expiry(self) -> datetime | None:
        return None if self.held.state == "free" else self.held.until

    async def expire(self) -> None:
        """A call may stay open for longer than its key is remembered, and so may a tree of format 2."""
        held, seen = self.held, self.changes
        is_open = (held.owner or held.tree) is not None and await workflow.execute_activity(
            names.OWNER_IS_OPEN,
            held,
            result_type=bool,
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=10)),
        )
        if self.changes != seen:
            return
        if is_open:
            held.until = workflow.now() + _LOOK_AGAIN
        else:
            held.clear()
        self.publish()

    @workflow.update
    def change(self, change: KeyChange) -> KeyAnswer:
        with self.changing() as held:
            return apply(held, change)

    @workflow.update
    def adopt(self, elsewhere: HeldKey) -> None:
        """Take over a key that was held somewhere else. It never makes this lock know less."""
        with self.changing() as held:
            if held.result is not None or held.forgotten:
                return
            if elsewhere.result is not None or (elsewhere.attempt and not held.attempt):
                held.attempt, held.intent, held.result = elsewhere.attempt, elsewhere.intent, elsewhere.result
            held.owner = None if held.result is not None else held.owner or elsewhere.owner
            held.until = max(filter(None, [held.until, elsewhere.until]), default=None)

    @workflow.update
    def withdraw(self, withdrawal: Withdrawal) -> None:
        """What was undone can be done again, under a new idempotency key."""
        effect = withdrawal.effect
        with self.changing() as held:
            if not (held.attempt and held.attempt.id == effect.owner.id and held.salt == effect.salt):
                return  # the key has since been freed, and perhaps taken again
            if withdrawal.phase == "done":
                held.clear()
                held.salt = digest(held.salt, effect.owner.id)[:16]
            else:
                held.undoing = withdrawal.by if withdrawal.phase == "begin" else None

    @workflow.update
    def erase(self, holder_id: str | None) -> str:
        """The key stays held. Gives the ID of this execution, which then ends and can be deleted."""
        held = self.held
        if held.holder and held.holder.id == holder_id and held.state != "attempted":
            held.result, held.raw = None if held.result is None else ERASED, None
            held.purpose = Purpose(title=ERASED, context={})
        if held.forgotten:
            held.forgotten.spelt = None
        self.wants_new_history = True
        self.publish()
        return workflow.info().run_id

    @workflow.update
    async def forget(self, forgetting: Forgetting, owner_id: str | None) -> None:
        """`owner_id` is the owner that the operator found to be gone, if there was one."""
        held = self.held
        if held.owner and held.owner.id != owner_id:
            raise ApplicationError(f"The run {held.owner.workflow_id!r} has just taken the key.")
        if forgetting.holder and forgetting.holder != (held.holder and held.holder.attempt_id):
            raise ApplicationError("The key's holder has changed since it was shown. Look at it again.")
        holder, was = held.holder, held.state
        held.clear()
        held.forgotten = forgetting
        if forgetting.spelt is None:  # format 2 sent it, or a key is moving to another lock
            return self.publish()
        held.salt = digest(held.salt, forgetting.at.timestamp())[:16]
        self.publish()
        run = Origin.apart(holder.workflow_id if holder else "", seal=held.key)
        about = {"tool": held.tool, "key": forgetting.spelt, "was": was}
        return await start_archival(
            AuditRecord.of_act(
                "forget", run, workflow.now(), by=forgetting.by, reason=forgetting.reason, **about
            )
        )
