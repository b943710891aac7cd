"""Results that come from no attempt: a callback's, and a sub-agent's."""

from datetime import timedelta

from temporalio import activity
from temporalio.client import WorkflowQueryFailedError
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.hooks import guarded_result
from toolbridge.activities.runtime.long_texts import shortened
from toolbridge.activities.runtime.registry import Registry
from toolbridge.records import names
from toolbridge.records.children import SubagentResult
from toolbridge.records.tasks import Report, ResultTask
from toolbridge.workflows.run.workflow import AgentRun

_FAILED_QUERIES = 10
_UNREADABLE = SubagentResult(ending="its run cannot be read", unsure=["whatever it was doing"])


class ResultActivities:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @activity.defn(name=names.ACCEPT)
    async def accept(self, task: ResultTask) -> Report:
        with heartbeats():
            return await fit_to_store(self._registry, task, task.text)

    @activity.defn(name=names.SUBAGENT_RESULT)
    async def subagent_result(self, task: ResultTask) -> SubagentResult:
        with heartbeats():
            result = await _result_of(task.child or "")
            fit = await fit_to_store(self._registry, task, _told(result))
        answer = None if result.answer is None else ""  # `text` has it, as the guard left it
        return result.model_copy(
            update={"text": fit.text, "whole": fit.whole, "blocked": fit.blocked, "answer": answer}
        )


async def fit_to_store(registry: Registry, task: ResultTask, text: str) -> Report:
    """The text as the call's model may read it, and what the guard gave the user if it blocked it."""
    agent = registry.require_agent(task.scope.agent)
    contexts = await Contexts.of_call(registry, task, registry.tool(agent.name, task.tool))
    text, blocked = await guarded_result(agent.guard.result, text, contexts.for_call(task.call_id, task.key))
    text, whole = await shortened(registry.store(task.scope), task, text)
    return Report(status="ok", text=text, whole=whole, blocked=blocked, untrusted=registry.is_untrusted(task))


async def _result_of(id: str) -> SubagentResult:
    child = activity.client().get_workflow_handle(id)
    try:
        described = await child.describe()
        if described.close_time is None:  # a reset has cut it off from its parent
            await child.cancel()
            raise ApplicationError(f"Waiting for {id!r} to end.", category=ApplicationErrorCategory.BENIGN)
        first = described.raw_info.first_run_id == described.run_id
        # With only its start, its first task and its termination in history, no worker ever ran it.
        if first and described.history_length <= 3:
            return SubagentResult(ending="it was terminated before it began")
        return await child.query(AgentRun.result_for_parent, rpc_timeout=timedelta(seconds=30))
    except RPCError as error:
        if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.FAILED_PRECONDITION):
            raise
    except WorkflowQueryFailedError:
        if activity.info().attempt < _FAILED_QUERIES:
            raise
    return _UNREADABLE


def _told(result: SubagentResult) -> str:
    if result.answer is not None:
        return result.answer
    effects = "".join(f"\n- {line}" for line in result.effects)
    unsure = "".join(f"\n- {line}" for line in result.unsure)
    return "".join(
        [
            f"The agent did not finish: {result.ending.rstrip('.')}.",
            f" These effects did happen; do not repeat them:{effects}" if effects else "",
            f"\nThese were under way:{unsure}" if unsure else "",
            "" if effects or unsure else " It had no effect.",
        ]
    )
