"""What a decision would do, what has changed under it, and what someone decided."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from toolbridge.records.base import digest
from toolbridge.records.calls import Call, Halt
from toolbridge.records.decisions import Action, Decision, Request
from toolbridge.records.files import FileRef
from toolbridge.records.objections import objection, second_vote
from toolbridge.records.pauses import Pause, is_held
from toolbridge.records.status import Status
from toolbridge.records.turns import UNREAD

from .values import utc

Choice = Literal["approve", "edit", "deny", "happened", "not_happened"]
_ACTIONS: dict[Choice, Action] = {
    "approve": "approve",
    "edit": "approve",
    "deny": "deny",
    "happened": "resolve",
    "not_happened": "resolve",
}
_NOUNS = {"approve": "an approval", "deny": "a denial", "resolve": "an answer"}


class Forecast(NamedTuple):
    text: str
    refused: bool = False


def forecast(
    request: Request, run: Status | None, choice: Choice, by: str, now: datetime, pauses: Sequence[Pause] = ()
) -> Forecast:
    """What the run would do with this decision, by the rules that it judges by."""
    halt = _halt_of(run, now) if run else None
    ahead = [sent for sent in run.backlog.decisions if sent.request_id == request.id] if run else []
    refusal = objection(request, _ACTIONS[choice], now, halt)
    if choice in ("approve", "not_happened"):
        refusal = refusal or second_vote(by, [*request.votes, *(sent.by for sent in ahead)])
    if refusal:
        return Forecast(f"This would be refused. {refusal}", refused=True)
    if ahead:
        return Forecast(
            "An earlier decision waits for a worker. Yours counts only if the request stays open."
        )
    match choice:
        case "approve":
            return Forecast(if_approved(len(request.votes), request.quorum, paused=is_held(request, pauses)))
        case "edit":
            voters = " and ".join(request.votes)
            return Forecast(voters and f"The edit clears the approval of {voters}.")
        case "deny":
            return Forecast("It will not run.")
        case "happened":
            return Forecast("It will not run again, and the agent will be told that it succeeded.")
        case "not_happened":
            return Forecast(_if_not_happened(request, now, stopping=bool(halt) or request.reruns is False))


def _halt_of(run: Status, now: datetime) -> Halt | None:
    if run.backlog.cancelled_by:
        return "cancelled"
    if any(message.interrupt for message in run.backlog.messages):
        return "interrupted"
    if run.takeover:
        return "taken_over"
    return "deadline" if run.deadline and run.deadline <= now else None


def _if_not_happened(request: Request, now: datetime, *, stopping: bool) -> str:
    if stopping:
        then = "It will not run again, since the run is stopping."
    elif request.may_land_until and request.may_land_until > now:
        then = f"It will run again, but not before {utc(request.may_land_until, seconds=True)}."
    else:
        then = "It will run again."
    if len(request.votes) + 1 < request.quorum:
        place = f"Yours is answer {len(request.votes) + 1} of {request.quorum}, so nothing runs yet."
        return f"{place} Once all agree: {then[0].lower()}{then[1:]}"
    return (
        then if stopping else f"{then} If the first attempt went through, or is only slow, it happens twice."
    )


class Change(NamedTuple):
    """Something that has happened since a request opened, which a person must read before they decide."""

    id: str
    kind: Literal["vote", "waiting", "queued"]
    heading: str
    text: str = ""
    files: Sequence[FileRef] = ()


def changes_since_asked(request: Request, run: Status | None) -> Iterator[Change]:
    def id(*parts: object) -> str:
        return digest(*parts)[:12]

    for voter in request.votes:
        voted = "approved" if request.kind == "approval" else "said that it did not happen"
        yield Change(id("vote", voter), "vote", f"{voter} has {voted}.")
    if run is None:
        return
    for sent in run.backlog.decisions:
        if sent.request_id == request.id:
            order = "Decisions are judged in the order that they were sent."
            text = f"{decision_noun(sent)} waits for a worker. {order}"
            yield Change(id("sent", sent.id, sent.by), "waiting", "Recorded, not yet confirmed:", text)
    if by := run.backlog.cancelled_by:
        doubt = request.kind == "in_doubt"
        then = "It ends once this is resolved." if doubt else "A worker will withdraw this request."
        yield Change(id("cancelled"), "waiting", f"{by} cancelled this run.", then)
    for message in run.backlog.messages:
        heading = "A newer message is queued, which the agent has not read:"
        # One whose text a guard has yet to pass must be read again once it has.
        yield Change(
            id("message", message.id, message.text == UNREAD),
            "queued",
            heading,
            message.text,
            message.files or (),
        )


def if_approved(votes: int, quorum: int, *, paused: bool) -> str:
    if votes + 1 < quorum:
        return f"Yours is approval {votes + 1} of {quorum}. It runs only once {quorum} people have approved."
    if paused:
        return "It is paused, so it runs once that is lifted."
    needed = "the only one needed" if quorum == 1 else f"the last of {quorum}"
    return f"Your approval is {needed}: it runs at once, with exactly these values."


def decision_noun(decision: Decision) -> str:
    """Such as "an approval by lead-1"."""
    return f"{'an edit' if decision.args is not None else _NOUNS[decision.action]} by {decision.by}"


def decision_sentence(decision: Decision) -> str:
    """Such as "lead-1 (finance) approved"."""
    who = f"{decision.by} ({', '.join(decision.groups)})" if decision.groups else decision.by
    if decision.action == "resolve":
        return f"{who} said that it {'happened' if decision.happened else 'did not happen'}"
    if decision.action == "deny":
        return f"{who} denied" + (f": {decision.reason}" if decision.reason else "")
    return f"{who} {'edited and ' if decision.seen or decision.args is not None else ''}approved"


def edit_seen(decision: Decision) -> str | None:
    """For an edit: whether its author read the new preview before approving."""
    if not decision.seen and decision.args is None:
        return None
    return f"They {'saw' if decision.seen else 'did not see'} the edit's preview first."


def decided_labels(call: Call) -> Iterator[str]:
    """What became of a call, in few words. A vote that no longer counts is left out."""
    counted = [v.decision for v in call.decisions if v.decision and v.status != "refused"]
    if editor := next((decision.by for decision in reversed(counted) if edit_seen(decision)), None):
        yield f"{editor} edited {call.tool}"
    if call.approved_by:
        yield f"{' and '.join(call.approved_by)} approved {call.tool}"
    for decision in counted:
        if decision.action != "approve":
            yield f"{decision.by} {'denied' if decision.action == 'deny' else 'resolved'} {call.tool}"
    if call.key_held:
        yield f"its key {'refused' if call.is_error else 'answered'} {call.tool}"
