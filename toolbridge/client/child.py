"""Starting a run from a workflow of the application's own."""

from collections.abc import Mapping
from typing import Any

from temporalio import workflow
from temporalio.common import SearchAttributePair, TypedSearchAttributes, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError

from toolbridge.errors import ToolbridgeError
from toolbridge.records import names
from toolbridge.records.runs import About, Result, Start
from toolbridge.temporal.labels import label, unformatted
from toolbridge.workflows.visibility import AGENT

from . import starting


async def run_agent(
    agent: str,
    prompt: str,
    *,
    id: str,
    context: Mapping[str, Any] | None = None,
    task_queue: str | None = None,
) -> Result:
    """In a workflow, run an agent as its child, by default on the same queue.

    An `id` is used once, so that a parent which is retried or reset cannot repeat the run's effects.
    """
    try:
        given = starting.checked(Start, agent=agent, prompt=prompt, context=dict(context or {}))
        starting.checked_id(id or "", "run")
    except ToolbridgeError as error:  # any other exception would fail the parent's task forever
        raise ApplicationError(str(error), type="BadInput", non_retryable=True) from None
    about = About.of(given, given.prompt or "")
    result: Result = await workflow.execute_child_workflow(
        names.WORKFLOW,
        given,
        id=id,
        task_queue=task_queue,
        result_type=Result,
        id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        # The default terminates the child, which would lose an effect in flight and any call in doubt.
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
        memo={names.ABOUT_MEMO: about},
        search_attributes=TypedSearchAttributes([SearchAttributePair(AGENT, given.agent)]),
        static_summary=label(unformatted(f"{about.agent}: {about.title}")),
    )
    return result
