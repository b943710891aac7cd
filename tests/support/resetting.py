"""Resetting a run, as an operator would."""

import uuid

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest


def scheduled(history, name):
    """The workflow task that scheduled the first activity of this name."""
    for event in history.events:
        if (attributes := event.activity_task_scheduled_event_attributes).activity_type.name == name:
            return attributes.workflow_task_completed_event_id
    return None


async def reset(run, event_id, run_id="", *, replay_signals=True):
    request = ResetWorkflowExecutionRequest(
        namespace=run._temporal.namespace,
        workflow_execution=WorkflowExecution(workflow_id=run.id, run_id=run_id),
        workflow_task_finish_event_id=event_id,
        reason="test",
        request_id=str(uuid.uuid4()),
        reset_reapply_exclude_types=[] if replay_signals else ["RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL"],
    )
    await run._temporal.workflow_service.reset_workflow_execution(request)


async def reset_to(run, activity, **options):
    """To just before the run scheduled its first activity of this name."""
    await reset(run, scheduled(await run.handle.fetch_history(), activity), **options)
