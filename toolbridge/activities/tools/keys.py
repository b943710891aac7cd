"""Working out a call's key."""

from typing import Any

from temporalio import activity

from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.user_code import call_hook
from toolbridge.records.keys import key_digest
from toolbridge.tools.context import ToolError
from toolbridge.tools.tool import AnyTool

from .idempotency import KeyLockClient

_SECONDS = 30.0


async def keys_of(
    tool: AnyTool, value: Any, contexts: Contexts, call_id: str
) -> tuple[str | None, str | None]:
    """The digests of its `key` and of its `old_key`."""
    hook, old, ctx = tool.declaration.key, tool.declaration.old_key, contexts.for_call(call_id, None)
    if hook is None:
        return None, None
    if tool.declaration.undoes:
        return key_digest(tool.name, contexts.undoing and contexts.undoing.id, ctx.tenant), None
    key = key_digest(tool.name, await call_hook(hook, value, ctx, _SECONDS), ctx.tenant)
    if old is None:
        return key, None
    was = await call_hook(old.key or hook, value, ctx, _SECONDS)
    old_key = key_digest(old.tool or tool.name, was, ctx.tenant if old.tenant else None)
    return key, None if old_key == key else old_key


async def key_of(tool: AnyTool, value: Any, contexts: Contexts, call_id: str) -> tuple[str | None, bool]:
    """With whether it is the old one. That is used whole, so that the idempotency key stays the same too."""
    key, old_key = await keys_of(tool, value, contexts, call_id)
    if old_key:
        lock = KeyLockClient(activity.client(), contexts.settings, tool.name, old_key)
        held = await lock.read()
        if held.attempt:
            return old_key, True
        if held.owner and await lock.is_open(held.owner):
            raise ToolError(
                "Not run: an earlier request for the same thing is still open, "
                f"and {tool.name} is done only once."
            )
    return key, False
