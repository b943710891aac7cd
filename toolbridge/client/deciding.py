"""Sending a decision and learning its verdict."""

import time
import uuid
from datetime import UTC, datetime

from pydantic import ValidationError
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.errors import DecisionRefused
from toolbridge.records import names
from toolbridge.records.base import explain
from toolbridge.records.decisions import Decision, Verdict
from toolbridge.workflows.run import AgentRun

from . import listing
from .execution import Execution
from .rpc import explained
from .watch import snapshot, watch

_NO_WORKER_SECONDS = 5
_EDIT_SECONDS = 45  # an edit is judged only after its hooks have run


async def decide(temporal: Client, workflow_id: str, **fields: object) -> Verdict:
    try:
        decision = Decision.model_validate({**fields, "id": uuid.uuid4().hex, "sent_at": datetime.now(UTC)})
    except ValidationError as error:
        raise DecisionRefused(f"Not a decision: {explain(error)}") from None
    with explained(temporal, workflow_id):
        # Raises if the run cannot be read. Later, that error would hide a decision that had taken effect.
        await listing.summary(temporal, (await snapshot(temporal, workflow_id)).description.raw_info)
        try:
            await temporal.get_workflow_handle(workflow_id).signal(names.DECIDE, decision)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            verdict = await _from_story((await snapshot(temporal, workflow_id)).execution, decision)
        else:
            verdict = await _verdict(temporal, workflow_id, decision)
    if verdict.status == "refused":
        raise DecisionRefused(verdict.message)
    return verdict


async def _verdict(temporal: Client, workflow_id: str, decision: Decision) -> Verdict:
    began, unattended = time.monotonic(), False
    async for seen in watch(temporal, workflow_id):
        if seen.changed:
            if verdict := await seen.execution.ask(AgentRun.verdict, decision.id):
                return verdict
            unattended = seen.execution.replayed
        if seen.ended:
            return await _from_story(seen.execution, decision)
        if time.monotonic() - began > (_NO_WORKER_SECONDS if unattended else _EDIT_SECONDS):
            break
    message = "Recorded, not yet confirmed: no worker has judged it. It is kept until one does."
    return Verdict(status="unconfirmed", message=message, at=datetime.now(UTC), decision=decision)


async def _from_story(execution: Execution, decision: Decision) -> Verdict:
    """The verdict from a run that has ended, or else who got there first."""
    message = "The run has ended, and had no such request open."
    async for event in execution.events(0):
        if event.verdict and event.verdict.decision and event.verdict.decision.id == decision.id:
            return event.verdict
        if event.kind == "settled" and event.request and event.request.id == decision.request_id:
            message = f"Too late. {event.text}"
    return Verdict(status="refused", message=message, at=datetime.now(UTC), decision=decision)
