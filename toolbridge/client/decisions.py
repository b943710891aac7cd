"""Sending a run a decision, a completion or a cancellation, and learning what it made of that."""

import asyncio
import math
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from weakref import WeakValueDictionary

from pydantic import ValidationError
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import RequestCancelWorkflowExecutionRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError

from toolbridge.activities.tools.idempotency import KeyLockClient
from toolbridge.activities.tools.pauses import PauseReader
from toolbridge.errors import Busy, DecisionRefused, ToolbridgeError, Unreachable
from toolbridge.presentation.decisions import decision_noun
from toolbridge.records import names
from toolbridge.records.base import Arguments, digest, explain
from toolbridge.records.callbacks import Completion
from toolbridge.records.decisions import Decision, Verdict
from toolbridge.records.handoffs import StaffAct
from toolbridge.records.objections import too_many_edits
from toolbridge.records.people import Approvers, Void
from toolbridge.records.runs import Cancelling, OpenRequests
from toolbridge.records.status import Preview
from toolbridge.records.tasks import Review
from toolbridge.records.tenants import prefix_of, tenant_of
from toolbridge.settings import Settings
from toolbridge.signing import signed
from toolbridge.temporal.revocations import Revocations
from toolbridge.tools.values import render
from toolbridge.workflows.run.workflow import AgentRun

from . import sending
from .availability import Stall, are_serving
from .reading import history_tail
from .reading.events import recorded_events
from .reading.execution import Execution, Unanswered
from .reading.status import awaited_in_tree
from .reading.watch import Snapshot, snapshot, watch
from .search import listing
from .starting import checked

_PREVIEW_TIMEOUT = timedelta(seconds=50)
_PATIENCE = 900
_VERDICTS_AT_ONCE = 100
_KEPT = "Recorded, not yet confirmed: no worker has judged it. It is kept until one does."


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


async def run_that_asked(temporal: Client, workflow_id: str, request_id: str) -> Snapshot:
    """A run's requests include its children's, and those are decided in the child."""
    seen = await snapshot(temporal, workflow_id)
    for request in (await awaited_in_tree(seen)).requests if seen.children else ():
        if request.id == request_id and request.workflow_id != workflow_id:
            return await snapshot(temporal, request.workflow_id)
    return seen


async def run_that_waits(seen: Snapshot, call_id: str) -> Snapshot:
    """A run's waits include its children's, and those are completed in the child.

    Two runs can give a call the same ID. So waits that are over count too, or a webhook that is sent twice
    could complete another child's call.
    """
    waits = (await awaited_in_tree(seen)).waits if seen.children else None
    if not waits or any((wait.workflow_id, wait.call_id) == (seen.id, call_id) for wait in waits):
        return seen
    waits += [event.wait async for event in recorded_events(seen, 0) if event.wait]
    runs = sorted({wait.workflow_id for wait in waits if wait.call_id == call_id})
    if not runs or seen.id in runs:
        return seen
    if len(runs) > 1:
        raise DecisionRefused(
            f"Several sub-agents have this call. Send it to its own run: {' or '.join(runs)}."
        )
    return await snapshot(seen.temporal, runs[0])


async def decide(
    seen: Snapshot,
    decision: Decision,
    settings: Settings,
    patience: float = _PATIENCE,
    shown: str | None = None,
) -> Verdict:
    """It is signed if there is a key. `patience` is how many seconds to wait for workers that are busy."""
    revocations = Revocations(seen.temporal, settings.queue_prefix)
    if (revocation := await revocations.of(decision.by)) and revocation.voids(decision.sent_at):
        raise DecisionRefused(f"{decision.by} has been revoked.")
    await void_votes(seen, revocations, await _voters(seen, decision.request_id))
    if (key := settings.signing_key) and not seen.ended:
        seen.execution.patience = patience
        decision = await _signed(seen, decision, key.get_secret_value(), shown)
    verdict = await send_for_verdict(seen, names.DECIDE, decision, patience)
    return _unless_refused(verdict or await _without_worker(await snapshot(seen.temporal, seen.id), decision))


async def _voters(seen: Snapshot, request_id: str) -> list[str]:
    """As far as the memo tells, which costs nothing. The tool's worker looks at them all."""
    shown = await listing.memo(
        seen.temporal, seen.description.raw_info.memo, names.REQUESTS_MEMO, OpenRequests
    )
    return (
        next((request.votes for request in shown.requests if request.id == request_id), []) if shown else []
    )


async def void_votes(seen: Snapshot, revocations: Revocations, voters: list[str]) -> None:
    """Tell the run which of these people have been revoked."""
    for name in voters:
        if revocation := await revocations.of(name):
            await sending.send(seen, names.VOID, Void(name=name, revocation=revocation))


async def _signed(seen: Snapshot, decision: Decision, key: bytes, shown: str | None) -> Decision:
    subject = await seen.execution.ask(AgentRun.subject, decision.request_id)
    if subject is None:  # it is not open, and the run will say why
        return decision
    if shown not in (None, subject.shown):
        raise DecisionRefused("What you were shown is not what the run asks for, so nothing was signed.")
    if decision.args is not None and (decision.seen or decision.args != subject.args):
        # What is signed must be what the tool will get, with its defaults filled in.
        edit = await preview(seen, decision.request_id, decision.args)
        decision = decision.model_copy(update={"args": edit.args})
        subject = subject.model_copy(
            update={"args": edit.args, "preview": edit.text if decision.seen else ""}
        )
    return signed(key, subject, decision)


def completion_of(
    call_id: str, result: Any, error: str | None, by: str | None, attempt: int | None
) -> Completion:
    text = result if result is None or isinstance(result, str) else render(result)
    try:
        return Completion(
            call_id=call_id, result=text, error=error, by=by, attempt=attempt, id=uuid.uuid4().hex
        )
    except ValidationError as fault:
        raise ToolbridgeError(f"Not a completion: {explain(fault)}") from None


async def complete(seen: Snapshot, completion: Completion, patience: float = _PATIENCE) -> Verdict:
    verdict = await send_for_verdict(seen, names.COMPLETE, completion, patience)
    if verdict is None and (seen := await snapshot(seen.temporal, seen.id)).ended:
        verdict = await seen.execution.ask(AgentRun.verdict, completion.id)
        if verdict is None:
            raise DecisionRefused("Too late. The run has ended, and can record nothing more.")
    return _unless_refused(verdict or Verdict(status="unconfirmed", message=_KEPT, at=datetime.now(UTC)))


def _unless_refused(verdict: Verdict) -> Verdict:
    if verdict.status == "refused":
        raise DecisionRefused(verdict.message)
    return verdict


async def send_for_verdict(
    seen: Snapshot, signal: str, sent: Decision | Completion | StaffAct, patience: float = _PATIENCE
) -> Verdict | None:
    """With the verdict, if a worker gives one."""
    # Raises if the run cannot be read. Later, that error would hide a signal that had taken effect.
    await listing.summary(seen.temporal, seen.description.raw_info)
    if receiver := await sending.send(seen, signal, sent):
        with suppress(Unanswered, TimeoutError):
            async with asyncio.timeout(patience):
                return await _from_worker(receiver, sent.id or "")
    return None


class _SharedQuery:
    """Temporal holds one query for a run that is busy and turns the rest away, so senders ask together."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._wanted: set[str] = set()
        self._found: dict[str, Verdict] = {}

    async def verdict(self, execution: Execution, id: str) -> Verdict | None:
        execution.patience = math.inf  # the caller sets the limit
        self._wanted.add(id)
        async with self._turn:
            if id in self._wanted:  # no query has begun since its signal was sent
                ids = [id, *sorted(self._wanted - {id})[:_VERDICTS_AT_ONCE]]
                self._found |= (await execution.ask_worker(AgentRun.verdicts, ids)).by_id
                self._wanted.difference_update(ids)
        return self._found.pop(id, None)


_shared: WeakValueDictionary[tuple[object, str], _SharedQuery] = WeakValueDictionary()


async def _verdict_in(seen: Snapshot, id: str) -> Verdict | None:
    query = _shared.setdefault((asyncio.get_running_loop(), seen.description.run_id), _SharedQuery())
    return await query.verdict(seen.execution, id)


async def _from_worker(receiver: Snapshot, id: str) -> Verdict | None:
    # Temporal gives this query to the worker along with the signal, so it costs no further replay.
    if verdict := await _verdict_in(receiver, id):
        return verdict
    async for seen in watch(
        receiver.temporal, receiver.id
    ):  # an edit is judged only after its hooks have run
        if seen.ended or ((stall := await seen.stall()) and not stall.busy):
            break
        if seen.changed and (verdict := await _verdict_in(seen, id)):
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
    message = _KEPT
    first = next((other for other in waiting if other.request_id == decision.request_id), decision)
    if first.id != decision.id:
        message += f" It waits behind {decision_noun(first)}, which may settle the request first."
    return Verdict(status="unconfirmed", message=message, at=datetime.now(UTC), decision=decision)


def previews_of(workflow_id: str) -> str:
    """How the IDs of a run's previews begin. They have its tenant, since their hooks read its files."""
    return f"{prefix_of(tenant_of(workflow_id))}{names.PREVIEW_WORKFLOW}-{digest(workflow_id)[:16]}-"


async def preview(
    seen: Snapshot, request_id: str, args: Arguments, settings: Settings | None = None
) -> Preview:
    """With `settings`, it also looks whether another run holds the key of these values, or it is paused."""
    edit = decision_of(request_id=request_id, action="approve", by="preview", args=args)
    queue = seen.description.task_queue
    task = None if seen.ended else await seen.execution.ask(AgentRun.edit_task, edit)
    if task is None:
        how = await seen.execution.ask(AgentRun.settled, request_id)
        raise DecisionRefused(f"Too late. {how}" if how else "No such request is open for approval.")
    if refusal := too_many_edits(task.requests_so_far):
        raise DecisionRefused(refusal)
    if not await are_serving(seen.temporal, queue):
        raise Unreachable(f"An edit is previewed by a worker. {Stall.of_absent(queue).text}")
    try:
        review: Review = await seen.temporal.execute_workflow(
            names.PREVIEW_WORKFLOW,
            task,
            id=previews_of(seen.id) + uuid.uuid4().hex,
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
    if settings and review.key:
        await _require_key_free(seen, KeyLockClient(seen.temporal, settings, task.tool, review.key))
    pauses = (await PauseReader(seen.temporal, settings).read()).active if settings else []
    approvers, now = review.deciders or Approvers(), datetime.now(UTC)
    return Preview(
        args=review.args,
        text=review.text,
        quorum=review.quorum,
        seen=review.digest,
        groups=approvers.groups_after(now - (task.asked_at or now)) or None,
        excluded=approvers.excluded,
        paused=any(pause.stops(task.pause_subject(seen.id, acts=True)) for pause in pauses),
    )


async def _require_key_free(seen: Snapshot, lock: KeyLockClient) -> None:
    held = await lock.read()
    other = held.holder
    if other and other.workflow_id != seen.id and (held.attempt or await lock.is_open(other)):
        raise DecisionRefused(
            f"The edit was refused: the run {other.workflow_id!r} holds the key of these values, "
            f"and {held.tool} is done only once."
        )


async def cancel(seen: Snapshot, by: str | None, reason: str | None) -> None:
    """The reason goes in a signal, since Temporal's own field for it is never encrypted."""
    said = checked(Cancelling, by=by, reason=(reason or "").strip() or None)
    if said != Cancelling() and not seen.description.raw_description.workflow_extended_info.cancel_requested:
        with suppress(Busy):  # nothing may keep a run from being cancelled
            await sending.send(seen, names.CANCELLING, said)
    await _cancel_tree(seen, said.by)


async def _cancel_tree(seen: Snapshot, by: str | None) -> None:
    """Temporal records a sender's identity, which the SDK's own `cancel` cannot set."""
    temporal, workflow_id = seen.temporal, seen.id
    request = RequestCancelWorkflowExecutionRequest(
        namespace=temporal.namespace,
        workflow_execution=WorkflowExecution(workflow_id=workflow_id),
        identity=by or temporal.identity,
        request_id=uuid.uuid4().hex,
    )
    await temporal.workflow_service.request_cancel_workflow_execution(request, retry=True)
    for child in seen.children:  # the run would pass it on, but not while it has no worker
        with suppress(RPCError):  # it has ended, or has yet to begin
            await _cancel_tree(await snapshot(temporal, child), by)
