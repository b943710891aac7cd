"""The `ctx` that an activity gives to tools and hooks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Self

from temporalio import activity

from toolbridge.records.base import digest
from toolbridge.records.keys import idempotency_key
from toolbridge.records.tasks import CallTask, Scope, ToolTask
from toolbridge.records.tenants import tenant_of
from toolbridge.records.undo import TOO_LARGE, Undoing
from toolbridge.settings import Settings
from toolbridge.tools import values
from toolbridge.tools.context import RunContext, RunFile, ToolContext
from toolbridge.tools.tool import AnyTool

from .registry import Registry
from .tool_files import readable


@dataclass(frozen=True)
class Contexts:
    """Makes each `ctx` for one run, from its scope and from what this worker has opened."""

    scope: Scope
    deps: Any
    prompt: str
    files: tuple[RunFile, ...]
    registry: Registry
    salt: str | None = None
    earlier: Mapping[str, Any] = field(default_factory=dict)
    undoing: Undoing | None = None
    exposed: bool | None = None

    @property
    def settings(self) -> Settings:
        return self.registry.settings

    @property
    def agents_to_ask(self) -> list[str]:
        """Of this agent and those above it, each that has a `Guard(call=)`, or is not known to have none."""
        known, names = self.registry.agents, dict.fromkeys([self.scope.agent, *(self.scope.above or ())])
        return [name for name in names if name not in known or known[name].guard.call]

    @classmethod
    def of(cls, registry: Registry, scope: Scope, prompt: str | None = None) -> Self:
        files = readable(registry.store(), scope.files) if scope.files else ()
        return cls(scope, registry.deps.get(scope.agent), prompt or scope.prompt or "", files, registry)

    @classmethod
    async def of_call(cls, registry: Registry, task: CallTask, tool: AnyTool | None) -> Self:
        """A long prompt is read from the run, if any of the application's code could look at it."""
        contexts = replace(
            cls.of(registry, task.scope),
            salt=task.salt,
            undoing=task.undoing,
            exposed=task.exposed,
            earlier=_earlier(registry, task),
        )
        readers: list[object] = [registry.agents[task.scope.agent].guard.result, *contexts.agents_to_ask]
        if declared := tool and tool.declaration:
            readers += [declared.parameters.takes_context, declared.gate, declared.key, declared.reconcile]
            readers += [declared.safe_if, *declared.limits]
        if not (task.scope.long_prompt and any(readers)):
            return contexts
        run = activity.client().get_workflow_handle(contexts.for_run().workflow_id)
        return replace(contexts, prompt=await run.query("prompt", rpc_timeout=timedelta(seconds=10)))

    def for_run(self) -> RunContext:
        scope = self.scope
        workflow_id = scope.workflow_id or activity.info().workflow_id or ""
        return RunContext(
            workflow_id=workflow_id,
            tenant=tenant_of(workflow_id),
            context=scope.context,
            deps=self.deps,
            started_by=scope.started_by,
            prompt=self.prompt,
        )

    def for_call(self, call_id: str, key: str | None, **fields: Any) -> ToolContext:
        run = self.for_run()
        # The first run ID holds across retries, continue-as-new and reset; the current one does not.
        own_key = digest(activity.info().namespace, run.workflow_id, self.scope.first_run_id, call_id)[:40]
        sent = idempotency_key(key, self.salt) if key else own_key
        return ToolContext(
            **vars(run),
            idempotency_key=sent,
            call_id=call_id,
            files=self.files,
            earlier=self.earlier,
            **fields,
        )

    def for_attempt(self, task: ToolTask) -> ToolContext:
        approved_by = tuple(task.grant.by) if task.grant else ()
        return self.for_call(task.call_id, task.key, attempt=task.attempt, approved_by=approved_by)


def _earlier(registry: Registry, task: CallTask) -> dict[str, Any]:
    """One that was too large to keep is left out, so that only a step which needs it fails."""
    results = (task.earlier or {}).items()
    return {
        name: values.restored(registry.tool(task.scope.agent, name), raw)
        for name, raw in results
        if raw != TOO_LARGE
    }
