"""A tool's worker checking a grant for itself, since anyone in the namespace can write a task."""

import logging

from temporalio import activity

from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.tools.keys import keys_of
from toolbridge.records import names
from toolbridge.records.signatures import Origin, Subject
from toolbridge.records.tasks import Grant, Report, ToolTask
from toolbridge.signing import signature_error_in
from toolbridge.tools import values
from toolbridge.tools.arguments import InvalidArguments
from toolbridge.tools.tool import AnyTool

from .gate import Gate

logger = logging.getLogger(__name__)


async def refusal(tool: AnyTool, task: ToolTask, contexts: Contexts, trusted: list[bytes]) -> Report | None:
    """It leaves out `preview`, which on a retry may well refuse a call because that has been paid."""
    assert task.grant is not None
    if not await _comes_from_its_run(task):
        return _refused(task, "it was not scheduled by the run that it names.")
    try:
        value = values.rebuild(tool, task.args)
    except InvalidArguments:  # a deploy has changed the tool's parameters, so people are asked again
        return _refused(task, "the tool has changed.").model_copy(
            update={"stricter": tool.declaration.policy if task.first else None}
        )
    key, old_key = await keys_of(tool, value, contexts, task.call_id)
    if task.key not in (key, old_key or key):
        return _refused(task, "its key is not the one that the tool gives for these arguments.")
    gate = Gate(tool, task.args, contexts, task.call_id, task.key)
    unproved = _unproved(task, task.grant, trusted)
    if not unproved and (await gate.waived() or await _has_quorum(gate, task.grant)):
        return None
    report = _refused(task, "the tool's worker found no proof that it was approved.")
    # If the run has just reviewed it, the two workers disagree, and another review would not end that.
    if task.first and (unproved or not task.gate_confirmed):
        report.stricter, report.unproved = tool.declaration.policy, unproved or None
    return report


async def _comes_from_its_run(task: ToolTask) -> bool:
    """So that a real approval cannot be used again, from a later workflow with the same ID."""
    info = activity.info()
    if not info.workflow_id or info.workflow_type != names.WORKFLOW or task.scope.workflow_id:
        return False
    run = activity.client().get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id)
    return (await run.describe()).raw_info.first_run_id == task.scope.first_run_id


def _unproved(task: ToolTask, grant: Grant, trusted: list[bytes]) -> list[str]:
    run = Origin.of(activity.info().workflow_id or "", task.scope)
    subject = Subject(run=run, call_id=task.call_id, tool=task.tool, args=task.args, salt=task.salt)
    approvals = {
        name: vote for name in grant.by if (vote := grant.vote_of(name)) and vote.action == "approve"
    }
    return [
        name
        for name in grant.by
        if name not in approvals or signature_error_in(trusted, subject, approvals[name])
    ]


async def _has_quorum(gate: Gate, grant: Grant) -> bool:
    return len(grant.voters_among(await gate.deciders())) >= await gate.quorum()


def _refused(task: ToolTask, why: str) -> Report:
    logger.warning("Refused the call %r of %r: %s", task.call_id, task.tool, why)
    return Report(status="refused", text=f"Not run: {why}")
