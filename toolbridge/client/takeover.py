"""Sending a chat what a member of staff does, and learning what it made of that."""

import uuid
from datetime import UTC, datetime

from pydantic import ValidationError
from temporalio.client import Client

from toolbridge.errors import DecisionRefused, ToolbridgeError
from toolbridge.records import names
from toolbridge.records.base import explain
from toolbridge.records.decisions import Verdict
from toolbridge.records.handoffs import StaffAct, StaffAction
from toolbridge.records.runs import OpenRequests
from toolbridge.records.signatures import subject_of_act
from toolbridge.settings import Settings
from toolbridge.signing import signed
from toolbridge.temporal.revocations import Revocations
from toolbridge.workflows.run.workflow import AgentRun

from .decisions import send_for_verdict
from .reading.status import awaited_in_tree
from .reading.watch import Snapshot, snapshot, watch
from .search import listing

_CLOSED = "Too late. The chat is closed."
_KEPT = "Recorded, not yet confirmed: no worker has acted on it. It is kept until one does."


def act_of(action: StaffAction, **fields: object) -> StaffAct:
    try:
        sent = {"action": action, "id": uuid.uuid4().hex, "sent_at": datetime.now(UTC)}
        return StaffAct.model_validate(fields | sent)
    except ValidationError as error:
        raise ToolbridgeError(explain(error)) from None


async def send(seen: Snapshot, act: StaffAct, settings: Settings, patience: float = 900) -> Verdict:
    """It is signed if there is a key. Raises `DecisionRefused` if it changed nothing."""
    revocation = await Revocations(seen.temporal, settings.queue_prefix).of(act.by)
    if revocation and revocation.voids(act.sent_at):
        raise DecisionRefused(f"{act.by} has been revoked.")
    if (key := settings.signing_key) and not seen.ended:
        act = await _signed(seen, act, key.get_secret_value())
    verdict = await send_for_verdict(seen, names.STAFF, act, patience)
    if verdict is None and (seen := await snapshot(seen.temporal, seen.id)).ended:
        verdict = await seen.execution.ask(AgentRun.verdict, act.id) or _verdict("refused", _CLOSED)
    if verdict and verdict.status == "refused":
        raise DecisionRefused(verdict.message)
    return verdict or _verdict("unconfirmed", _KEPT)


async def _signed(seen: Snapshot, act: StaffAct, key: bytes) -> StaffAct:
    subject = await seen.execution.ask(AgentRun.staff_subject, act)
    if subject is None:
        raise DecisionRefused("No worker has begun this chat, so there is nothing to sign for yet.")
    # Of what the run says, only its identity and its term are signed. The rest is the sender's own.
    act = act.model_copy(update={"term": subject.args["term"]})
    signature = signed(key, subject_of_act(act, subject.run), act.decision).signature
    return act.model_copy(update={"signature": signature})


async def once_stopped(temporal: Client, id: str, by: str, verdict: Verdict) -> Verdict:
    """Wait until the agent's calls have ended, unless that takes a person or a worker that is absent."""
    if verdict.status == "unconfirmed":
        return verdict
    async for seen in watch(temporal, id):
        takeover = (await listing.summary(temporal, seen.description.raw_info)).takeover
        if not (takeover and takeover.is_held_by(by)):
            break
        if takeover.state == "held":
            return verdict
        if seen.changed and (what := _needs_person(id, await awaited_in_tree(seen))):
            return _verdict("counted", f"The agent is stopping. The chat is {by}'s once {what}.")
        if (stall := await seen.stall_in_tree()) and not stall.busy:
            return _verdict("unconfirmed", f"The agent has not stopped yet. {stall.text}")
    raise DecisionRefused(_CLOSED if seen.ended else "The chat has changed hands again. Look who has it.")


def _needs_person(id: str, awaited: OpenRequests) -> str | None:
    """Any other request or wait is about to be withdrawn."""
    for request in awaited.requests:
        if request.kind == "in_doubt":
            return f"the call to {request.tool} that is in doubt is resolved"
        if request.undoes:
            return f"{request.tool} is decided"
    own = next((wait for wait in awaited.waits or () if wait.workflow_id == id), None)
    return f"{own.tool} has ended" if own else None


def _verdict(status: str, message: str) -> Verdict:
    return Verdict.model_validate({"status": status, "message": message, "at": datetime.now(UTC)})
