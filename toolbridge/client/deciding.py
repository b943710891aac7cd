"""Previewing an edit, sending a decision and learning its verdict."""

import asyncio
import math
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from pydantic import TypeAdapter, ValidationError
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import RequestCancelWorkflowExecutionRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.errors import DecisionRefused, ToolbridgeError, Unreachable
from toolbridge.records import names
from toolbridge.records.base import Arguments, explain
from toolbridge.records.decisions import Decision, Name, Verdict
from toolbridge.records.runs import Preview
from toolbridge.records.tasks import Review
from toolbridge.workflows.run import AgentRun

from . import history_tail, listing
from .execution import Unanswered
from .watch import Snapshot, snapshot, watch
from .workers import Stall, are_serving

_PREVIEW_TIMEOUT = timedelta(seconds=50)
_ACTIONS = {"approve": "an approval", "deny": "a denial", "resolve": "an answer"}


def decision_of(**fields: object) -> Decision:
    try:
        decision = Decision.model_validate({**fields, "id": uuid.uuid4().hex, "sent_at": datetime.now(UTC)})
    except ValidationError as error:
        raise DecisionRefused(f"Not a decision: {explain(error)}") from None
    if decision.seen and decision.args is None:  # it would approve the values that the edit was to replace
        raise DecisionRefused("Not a decision: `seen` goes with the `args` that were previewed.")
    if decision.reason and decision.reason.isspace():
        decision.reason = None
    return decision


def described(decision: Decision) -> str:
    return f"{'an edit' if decision.args is not None else _ACTIONS[decision.action]} by {decision.by}"


async def decide(temporal: Client, workflow_id: str, decision: Decision, patience: float = 900) -> Verdict:
    """`patience` is how many seconds to wait for workers that are busy."""
    seen = await snapshot(temporal, workflow_id)
    # Raises if the run cannot be read. Later, that error would hide a decision that had taken effect.
    await listing.summary(temporal, seen.description.raw_info)
    verdict = None
    try:
        await temporal.get_workflow_handle(workflow_id).signal(names.DECIDE, decision)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
    else:
        with suppress(Unanswered, TimeoutError):
            verdict = await asyncio.wait_for(_from_worker(seen, decision), patience)
    verdict = verdict or await _without_worker(await snapshot(temporal, workflow_id), decision)
    if verdict.status == "refused":
        raise DecisionRefused(verdict.message)
    return verdict


async def _from_worker(before: Snapshot, decision: Decision) -> Verdict | None:
    before.execution.patience = math.inf  # the caller sets the limit
    # Temporal gives this query to the worker along with the signal, so it costs no further replay.
    if verdict := await before.execution.ask_worker(AgentRun.verdict, decision.id):
        return verdict
    async for seen in watch(before.temporal, before.id):  # an edit is judged only after its hooks have run
        seen.execution.patience = math.inf
        if seen.ended or ((stall := await seen.stall()) and not stall.busy):
            break
        if seen.changed and (verdict := await seen.execution.ask_worker(AgentRun.verdict, decision.id)):
            return verdict
    return None


async def _without_worker(seen: Snapshot, decision: Decision) -> Verdict:
    """Only a run that has ended, or whose workers are gone, is replayed."""
    waiting = (await history_tail.unread(seen)).decisions
    served = await are_serving(seen.temporal, seen.description.task_queue)
    replayable = seen.ended or not (served or decision in waiting)
    if replayable and (verdict := await seen.execution.ask(AgentRun.verdict, decision.id)):
        return verdict
    if seen.ended:
        how = await seen.execution.ask(AgentRun.settled, decision.request_id)
        message = f"Too late. {how}" if how else "The run has ended, and had no such request open."
        return Verdict(status="refused", message=message, at=datetime.now(UTC), decision=decision)
    message = "Recorded, not yet confirmed: no worker has judged it. It is kept until one does."
    first = next((other for other in waiting if other.request_id == decision.request_id), decision)
    if first.id != decision.id:
        message += f" It waits behind {described(first)}, which may settle the request first."
    return Verdict(status="unconfirmed", message=message, at=datetime.now(UTC), decision=decision)


async def preview(seen: Snapshot, request_id: str, args: Arguments) -> Preview:
    edit = decision_of(request_id=request_id, action="approve", by="preview", args=args)
    queue = seen.description.task_queue
    task = None if seen.ended else await seen.execution.ask(AgentRun.edit_task, edit)
    if task is None:
        how = await seen.execution.ask(AgentRun.settled, request_id)
        raise DecisionRefused(f"Too late. {how}" if how else "No such request is open for approval.")
    if not await are_serving(seen.temporal, queue):
        raise Unreachable(f"An edit is previewed by a worker. {Stall.of_absent(queue).text}")
    try:
        review: Review = await seen.temporal.execute_workflow(
            names.PREVIEW_WORKFLOW,
            task,
            id=f"{names.PREVIEW_WORKFLOW}-{uuid.uuid4().hex}",
            task_queue=queue,
            result_type=Review,
            execution_timeout=_PREVIEW_TIMEOUT,
        )
    except WorkflowFailureError:
        raise DecisionRefused(
            "The edit could not be previewed, and nothing was changed. The worker's log may say why."
        ) from None
    if review.status != "ask":
        raise DecisionRefused(f"The edit was refused: {review.text}")
    return Preview(args=review.args, text=review.text, quorum=review.quorum, seen=review.digest)


async def cancel(temporal: Client, workflow_id: str, by: str | None) -> None:
    """Temporal records a sender's identity, which the SDK's own `cancel` cannot set."""
    try:
        identity = temporal.identity if by is None else TypeAdapter(Name).validate_python(by)
    except ValidationError as error:
        raise ToolbridgeError(f"by: {explain(error)}") from None
    request = RequestCancelWorkflowExecutionRequest(
        namespace=temporal.namespace,
        workflow_execution=WorkflowExecution(workflow_id=workflow_id),
        identity=identity,
        request_id=uuid.uuid4().hex,
    )
    await temporal.workflow_service.request_cancel_workflow_execution(request, retry=True)
