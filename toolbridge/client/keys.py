"""Seeing what holds a remembered key, and making it forget."""

from dataclasses import dataclass
from datetime import UTC, datetime

from temporalio.client import Client, WorkflowUpdateFailedError

from toolbridge.activities.tools.idempotency import KeyLockClient
from toolbridge.errors import ToolbridgeError, Unreachable
from toolbridge.records import limits
from toolbridge.records.keys import Forgetting, HeldKey, key_digest
from toolbridge.records.tenants import Reach
from toolbridge.records.text import clip, well_formed
from toolbridge.settings import Settings
from toolbridge.workflows.locks.key import KeyLock

from .availability import explained
from .starting import checked


@dataclass(frozen=True)
class Digest:
    """In place of a key's own value, which a list of keys does not have."""

    value: str


def _lock(temporal: Client, settings: Settings, tenant: str | None, tool: str, key: object) -> KeyLockClient:
    try:
        return KeyLockClient(
            temporal, settings, tool, key.value if isinstance(key, Digest) else key_digest(tool, key, tenant)
        )
    except TypeError:
        raise ToolbridgeError(f"A key is what the tool's `key` returns, and cannot be {key!r}.") from None


async def _read(lock: KeyLockClient, reach: Reach) -> HeldKey:
    """A digest can name any tenant's key. Another's looks like one that was never taken."""
    held = await lock.read()
    return held if reach.has(held.tenant) else HeldKey(tool=lock.tool, key=held.key)


async def show(
    temporal: Client, settings: Settings, reach: Reach, tenant: str | None, tool: str, key: object
) -> HeldKey:
    with explained(temporal):
        held = await _read(_lock(temporal, settings, tenant, tool, key), reach)
    return held.shown()


async def forget(
    temporal: Client,
    settings: Settings,
    reach: Reach,
    tenant: str | None,
    tool: str,
    key: object,
    *,
    by: str,
    reason: str,
    held_by: str | None,
) -> HeldKey:
    """`held_by` is the holder's run, or its `attempt_id`, which tells two payments of one run apart."""
    holder = _lock(temporal, settings, tenant, tool, key)
    spelt = clip(", ".join(map(str, key if isinstance(key, tuple) else [key])), limits.NOTE_CHARS)
    forgetting = checked(Forgetting, by=by, reason=reason, at=datetime.now(UTC), spelt=well_formed(spelt))
    with explained(temporal):
        held = await _read(holder, reach)
        if held.holder is None:
            raise ToolbridgeError(
                f"Nothing holds this key of {tool}. Check its spelling, and the queue prefix."
            )
        if held_by not in (None, held.holder.workflow_id, held.holder.attempt_id):
            raise ToolbridgeError(
                f"The key's holder has changed to the run {held.holder.workflow_id!r}. Look at it again."
            )
        forgetting.holder = held.holder.attempt_id
        if isinstance(key, Digest):
            forgetting.spelt = f"the key of: {held.purpose.title}" if held.purpose else key.value
        if held.owner and await holder.is_open(held.owner):
            raise ToolbridgeError(
                f"The run {held.owner.workflow_id!r} is using this key. Decide or cancel it first."
            )
        try:
            await holder.update(KeyLock.forget, forgetting, held.owner and held.owner.id)
        except WorkflowUpdateFailedError as error:
            raise ToolbridgeError(str(error.cause)) from None
        except TimeoutError:
            raise Unreachable(
                "No worker answered, so the key may not be forgotten yet. Look at it again."
            ) from None
        return await holder.read()
