"""Settling, for each user message, the agent's instructions, tools and models."""

import asyncio
from collections.abc import Callable, Hashable
from datetime import timedelta
from functools import partial

from cachetools import LRUCache, TTLCache
from temporalio import activity

from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.hooks import HookFailed, Unusable, as_text, guarded, run_hook, words_of
from toolbridge.activities.runtime.registry import Registry
from toolbridge.agent import Agent, as_models
from toolbridge.providers.model import Model
from toolbridge.records import limits, names
from toolbridge.records.base import digest
from toolbridge.records.turns import UNREAD, Choices, Prepared, PrepareTask
from toolbridge.tools.context import RunContext
from toolbridge.tools.guard import Blocked
from toolbridge.tools.tool import AnyTool

from .attachments import read_text_file

_INSTRUCTION_CHARS_KEPT = 16_000_000
_MESSAGES_KEPT, _MODELS_KEPT_SECONDS = 5_000, 600


class Preparer:
    """History gets the instructions and the tools that are on. A model may hold a key, so only its name."""

    def __init__(self, registry: Registry, faults_of: Callable[[Agent, Model], list[str]]) -> None:
        self._registry, self._faults_of = registry, faults_of
        self._instructions: LRUCache[str, str] = LRUCache(_INSTRUCTION_CHARS_KEPT, getsizeof=len)
        self._models: TTLCache[Hashable, tuple[Model, ...]] = TTLCache(_MESSAGES_KEPT, _MODELS_KEPT_SECONDS)

    @activity.defn(name=names.PREPARE)
    async def prepare(self, task: PrepareTask) -> Prepared:
        agent = self._registry.require_agent(task.scope.agent)
        ctx, prepared = Contexts.of(self._registry, task.scope).for_run(), Prepared(text=UNREAD)
        try:
            with heartbeats():
                text = await guarded(
                    "message", agent.guard.message, ctx.prompt, ctx, limit=limits.PROMPT_BYTES
                )
                if not text.strip():
                    raise HookFailed(
                        "The hook Guard(message=) failed. It left no text; raise Blocked for that."
                    )
                prepared.text = None if text == ctx.prompt else text
                ctx = Contexts.of(self._registry, task.scope, text).for_run()
                prepared.attachments = [
                    await read_text_file(self._registry.store(task.scope), file, agent.guard.message, ctx)
                    for file in task.text_files or ()
                ] or None
                await self._choose(agent, task, ctx, prepared)
        except Blocked as blocked:
            prepared.blocked = words_of(blocked)
        except HookFailed as failure:
            prepared.failure = str(failure)
        return prepared

    async def _choose(self, agent: Agent, task: PrepareTask, ctx: RunContext, prepared: Prepared) -> None:
        choices = Choices(message=task.message, tools_on=await _tools_on(agent, ctx))
        if callable(agent.instructions):
            text = await self.instructions(agent, None, ctx)
            self._instructions[digest(text)] = text
            choices.instructions = digest(text)
            prepared.instructions = None if choices.instructions == task.known_instructions else text
        if agent.model_hook:
            models = await self.models(agent, choices, ctx, task.scope.first_run_id, afresh=True)
            prepared.models = [f"{model.vendor}:{model.id}" for model in models]
            prepared.model_timeout = max(model.timeout for model in models)
        prepared.choices = choices

    # A deploy can turn a setting into a hook after a message began. `choices` lacks it, so it runs now.

    async def instructions(self, agent: Agent, choices: Choices | None, ctx: RunContext) -> str:
        """The text of the hook, if the agent has one."""
        if isinstance(agent.instructions, str):
            return ""
        if not (choices and choices.instructions):
            check = partial(as_text, limit=limits.INSTRUCTION_BYTES)
            return await run_hook("instructions", partial(agent.instructions, ctx), check)
        if (text := self._instructions.get(choices.instructions)) is None:
            run = activity.client().get_workflow_handle(
                ctx.workflow_id, run_id=activity.info().workflow_run_id
            )
            text = await run.query("instructions", rpc_timeout=timedelta(seconds=20))
            self._instructions[digest(text)] = text
        return text

    async def tools(self, agent: Agent, choices: Choices | None, ctx: RunContext) -> list[AnyTool]:
        on = choices.tools_on if choices else await _tools_on(agent, ctx)
        return [tool for tool in agent.tools if tool.declaration.enabled is None or tool.name in on]

    async def models(
        self,
        agent: Agent,
        choices: Choices | None,
        ctx: RunContext,
        first_run_id: str,
        *,
        afresh: bool = False,
    ) -> tuple[Model, ...]:
        """The hook runs again on each worker that takes a turn of the message."""
        if agent.model_hook is None:
            return agent.models
        message = (first_run_id, choices.message) if choices else None
        if afresh or (models := self._models.get(message)) is None:
            models = await run_hook("model", partial(agent.model_hook, ctx), partial(self._usable, agent))
            if message:
                self._models[message] = models
        return models

    def _usable(self, agent: Agent, chosen: object) -> tuple[Model, ...]:
        try:
            models = as_models(chosen)  # type: ignore[arg-type]
        except ValueError:  # its message would quote what was returned, which may be a key
            models = ()
        if not models:
            raise Unusable("It must return a spec such as 'openai', a Model, or a list of them.")
        if faults := [fault for model in models for fault in self._faults_of(agent, model)]:
            raise Unusable(faults[0])
        return models


async def _tools_on(agent: Agent, ctx: RunContext) -> list[str]:
    hooks = {tool.name: hook for tool in agent.tools if (hook := tool.declaration.enabled)}
    if not hooks:
        return []
    asked = (run_hook(f"enabled of {name}", partial(hook, ctx), _is_true) for name, hook in hooks.items())
    return [name for name, on in zip(hooks, await asyncio.gather(*asked), strict=True) if on]


def _is_true(value: object) -> bool:
    return value is True
