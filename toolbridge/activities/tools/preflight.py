"""The reasons not to begin an attempt. Its plan was made earlier, perhaps before a deploy or a reset."""

import asyncio
from datetime import UTC, datetime, timedelta

from temporalio import activity

from toolbridge.activities.approval import signatures
from toolbridge.activities.approval.review import review_call
from toolbridge.activities.runtime.ancestors import halt_above
from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.records.base import digest
from toolbridge.records.calls import HALTS
from toolbridge.records.tasks import Grant, Report, ReviewTask, ToolTask
from toolbridge.temporal.revocations import Revocations
from toolbridge.tools.tool import AnyTool

from .pauses import PauseReader

_GATE_SECONDS = 2.0
_LEAST_PATIENCE = timedelta(seconds=2)


def repetition(task: ToolTask) -> Report | None:
    """Temporal itself may be handing out an effect for the second time."""
    if task.effect == "read":
        return None
    info = activity.info()
    if task.run_id not in (None, info.workflow_run_id):
        return Report(status="reset", text="The run was reset, so this call may have run before.")
    # Resetting an activity sets its count back to 1, but not its first time.
    requeued = info.current_attempt_scheduled_time - info.scheduled_time > timedelta(milliseconds=100)
    if info.attempt > 1 or requeued:
        return Report(status="unknown", text="It was paused or reset in Temporal, and may have run before.")
    if task.run_id is None:  # a run of format 1 or 2 wrote it, perhaps without asking the key's lock
        return Report(status="not_started", text="Not run: the run must first move up to today's format.")
    return None


async def refusal(tool: AnyTool, task: ToolTask, contexts: Contexts, pauses: PauseReader) -> Report | None:
    declared, settings = tool.declaration, contexts.settings
    trusted, gated = settings.trusted_keys, declared.is_gated(task.exposed)
    if gated and (task.grant is None or task.grant.args_digest != digest(task.args)):
        return _refused("this call needs an approval and has none. Call it again to ask for one.")
    planned = task.effect, task.key is None, task.agent, task.steps
    if (declared.effect, declared.key is None, declared.policy.agent, declared.policy.steps) != planned:
        return _refused("the tool's declaration has changed. Call it again.")
    if task.not_after and datetime.now(UTC) >= task.not_after:
        return _refused("its idempotency key is too old to protect a retry.")
    subject = task.pause_subject(activity.info().workflow_id or "", acts=declared.policy.acts)
    if pause := (await pauses.check(subject)).pause:
        return Report(status="not_started", text="Not run: it is paused.", paused=pause)
    if task.first and declared.limit_rules not in (None, task.limit_rules):
        text = "Not run: the tool's limits have changed. Call it again."
        return Report(status="refused", text=text, stricter=declared.policy, recount=True)
    if trusted and gated and (report := await signatures.refusal(tool, task, contexts, trusted)):
        return report
    if task.first and task.grant and (revoked := await _revoked_approvers(task.grant, settings.queue_prefix)):
        report = _refused("an approver has been revoked.")
        return report.model_copy(update={"stricter": declared.policy, "revoked": revoked})
    if task.first and not await _still_approved(tool, task, contexts):
        report = _refused("the tool's rules have changed. Call it again.")
        return report.model_copy(update={"stricter": declared.policy})
    # Last, so that the attempt begins as soon after the answer as it can.
    # The wait comes out of the tool's own time, and a tool that is cut short would be in doubt.
    parent = None if task.effect == "read" or task.undoing else task.scope.parent
    if halt := await halt_above(parent, max(task.timeout / 4, _LEAST_PATIENCE)):
        return Report(status="not_started", text=f"Not run: {HALTS[halt]}.", halt=halt)
    return None


async def _still_approved(tool: AnyTool, task: ToolTask, contexts: Contexts) -> bool:
    """A quick look. On anything but a yes, the run has it reviewed on the main queue, which decides."""
    if not (tool.declaration.is_gated(task.exposed) and task.grant):
        return True
    asked = ReviewTask(
        scope=task.scope,
        call_id=task.call_id,
        tool=task.tool,
        args=task.args,
        key=task.key,
        edited=bool(task.edited),
        again=True,
        salt=task.salt,
    )
    try:
        async with asyncio.timeout(min(_GATE_SECONDS, task.timeout.total_seconds() / 4)):
            review = await review_call(tool, asked, contexts)
    except Exception:  # this worker may lack what the hooks need
        return bool(task.gate_confirmed)
    if review.when_failed and not task.grant.when_failed:
        return bool(task.gate_confirmed)
    return task.grant.covers(review)


def _refused(why: str) -> Report:
    return Report(status="refused", text=f"Not run: {why}")


async def _revoked_approvers(grant: Grant, queue_prefix: str) -> list[str]:
    """The last look at who approved the call, which holds however their votes were sent."""
    revocations, revoked = Revocations(activity.client(), queue_prefix), []
    for name in grant.by:
        revocation, vote = await revocations.of(name), grant.vote_of(name)
        if revocation and revocation.voids(vote.sent_at if vote else None):
            revoked.append(name)
    return revoked
