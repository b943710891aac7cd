"""Asking the outside system whether a call happened."""

from collections.abc import AsyncIterator, Iterator, Sized

from temporalio import activity

from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.hooks import guarded_result
from toolbridge.activities.runtime.long_texts import shortened
from toolbridge.activities.runtime.registry import Registry
from toolbridge.activities.runtime.user_code import call_hook, fault_of
from toolbridge.records import names
from toolbridge.records.calls import Finding
from toolbridge.records.tasks import ToolTask
from toolbridge.records.text import clip
from toolbridge.tools import values
from toolbridge.tools.context import NOT_HAPPENED


class ReconcileActivities:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @activity.defn(name=names.RECONCILE)
    async def reconcile(self, task: ToolTask) -> Finding:
        tool = self._registry.tool(task.scope.agent, task.tool)
        if tool is None or (hook := tool.declaration.reconcile) is None:
            return Finding(status="unknown", text="The tool no longer has a `reconcile`.")
        guard = self._registry.agents[task.scope.agent].guard.result
        ctx = Contexts.of(self._registry, task.scope).for_attempt(task)
        try:
            with heartbeats():
                ctx = (await Contexts.of_call(self._registry, task, tool)).for_attempt(task)
                args = values.rebuild(tool, task.args)
                found = await call_hook(hook, args, ctx, task.timeout.total_seconds())
                is_proof = found is NOT_HAPPENED or _is_proof(found)
        except Exception as error:
            with heartbeats():
                fault, _ = await guarded_result(guard, fault_of(error), ctx)
            activity.logger.error(
                "`reconcile` failed on call %s", task.call_id, exc_info=fault == fault_of(error)
            )
            return Finding(status="unknown", text=fault)
        if not is_proof:
            return Finding(status="unknown", text=f"`reconcile` returned {clip(repr(found), 80)}.")
        if found is NOT_HAPPENED:
            return Finding(status="not_happened")
        with heartbeats():
            text, blocked = await guarded_result(guard, values.render(found), ctx)
            text, whole = await shortened(self._registry.store(task.scope), task, text)
        return Finding(
            status="happened",
            text=text,
            whole=whole,
            untrusted=self._registry.is_untrusted(task),
            blocked=blocked,
            raw=values.stored(found) if task.keeps_result else None,
        )


def _is_proof(found: object) -> bool:
    """An empty search, one not yet run, a count of 0 and `False` do not say that it happened."""
    if isinstance(found, str | bytes):
        found = found.strip()
    if isinstance(found, Iterator | AsyncIterator):
        return False
    return len(found) > 0 if isinstance(found, Sized) else bool(found)
