"""Planning one call: one that a model has asked for, or one that a run opens itself."""

import logging
from collections.abc import Callable
from typing import Any

from temporalio import activity

from toolbridge.activities.approval.gate import Gate
from toolbridge.activities.runtime.call_guards import CallRefused, require_allowed
from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.hooks import guarded_result
from toolbridge.activities.runtime.registry import Registry
from toolbridge.activities.runtime.user_code import message_of
from toolbridge.records import names
from toolbridge.records.base import Arguments
from toolbridge.records.calls import Plan
from toolbridge.records.tasks import CallTask
from toolbridge.tools import values
from toolbridge.tools.arguments import InvalidArguments
from toolbridge.tools.context import ToolError
from toolbridge.tools.guard import TextHook
from toolbridge.tools.saga import share_of
from toolbridge.tools.tool import AnyTool

from .keys import key_of

logger = logging.getLogger(__name__)

ReadArguments = Callable[[], tuple[Arguments, Any, bool]]
"""Gives them as they are recorded and as hooks get them, and whether that took a repair."""


async def plan_call(
    tool: AnyTool, read: ReadArguments, guard: TextHook | None, contexts: Contexts, call_id: str
) -> Plan:
    try:
        args, value, was_repaired = read()
        await require_allowed(tool.name, args, contexts, call_id)
        key, is_old = await key_of(tool, value, contexts, call_id)
        gate = tool.declaration.gate and Gate(tool, args, contexts, call_id, key)
        deciders = await gate.deciders() if gate else None
    except InvalidArguments as error:
        return Plan(problem=f"Invalid arguments, so it was not run. {message_of(error)}")
    except CallRefused as refusal:
        return Plan(args=args, problem=str(refusal), blocked=refusal.blocked, app_failed=True)
    except ToolError as error:
        text, blocked = await guarded_result(guard, message_of(error), contexts.for_call(call_id, None))
        return Plan(problem=text, blocked=blocked)
    except Exception as error:
        logger.exception("The validators, `key` or `groups` of %s failed on call %s", tool.name, call_id)
        problem = f"Not run: the application raised {type(error).__name__} while preparing this call."
        return Plan(problem=problem, app_failed=True)
    return Plan(
        args=args,
        policy=tool.declaration.policy,
        key=key,
        is_old_key=is_old or None,
        repaired=was_repaired or None,
        deciders=deciders,
    )


class PlanActivities:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @activity.defn(name=names.PLAN)
    async def plan(self, task: CallTask) -> Plan:
        """For a saga's step, or an undo."""
        agent = self._registry.require_agent(task.scope.agent)
        if (tool := self._registry.tool(agent.name, task.tool)) is None:
            return Plan(problem=f"Not run: {task.tool} is no longer available.")

        def read() -> tuple[Arguments, Any, bool]:
            if task.undoing:  # exactly what ran
                return task.args, values.rebuild(tool, task.args), False
            return *values.validate(tool, share_of(tool, task.args)), False

        with heartbeats():
            contexts = await Contexts.of_call(self._registry, task, tool)
            plan = await plan_call(tool, read, agent.guard.result, contexts, task.call_id)
        plan.policy = plan.policy and self._registry.routed(plan.policy)
        if not task.undoing and (saga := self._registry.tool(agent.name, task.saga or "")):
            others = (step for step in saga.declaration.steps if step.name != tool.name)
            plan.shared = sorted({name for step in others for name in share_of(step, plan.args)}) or None
        return plan
