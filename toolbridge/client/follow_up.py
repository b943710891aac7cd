"""Telling a person what their decision will do, and later what it did."""

from datetime import UTC, datetime

from toolbridge.records.decisions import Request, Verdict
from toolbridge.records.events import Event
from toolbridge.records.runs import FollowUp, Status
from toolbridge.records.text import clip
from toolbridge.workflows.run import AgentRun

from .reading import history_tail
from .reading.events import event_page
from .reading.watch import Snapshot
from .search import listing

_UNJUDGED = FollowUp(status="unconfirmed", message="It waits for a worker to judge it.")


def if_voted_for(request: Request, run: Status | None) -> str:
    """What an approval would do now or, for a call in doubt, saying that it did not happen."""
    now = datetime.now(UTC)
    stopping = bool(run and (run.backlog.cancelled_by or (run.deadline and run.deadline <= now)))
    ahead = [sent for sent in run.backlog.decisions if sent.request_id == request.id] if run else []
    if request.kind == "approval" and stopping:
        return "It will not run: the run is stopping."
    if ahead:
        return "An earlier decision waits for a worker. If the request stays open, yours may make it run."
    if request.kind == "approval":
        return if_approved(len(request.votes), request.quorum)
    stopping = stopping or request.reruns is False
    if stopping:
        then = "It will not run again, since the run is stopping."
    elif request.may_land_until and request.may_land_until > now:
        then = f"It will run again, but not before {request.may_land_until:%H:%M:%S} UTC."
    else:
        then = "It will run again."
    if len(request.votes) + 1 < request.quorum:
        place = f"Yours is answer {len(request.votes) + 1} of {request.quorum}, so nothing runs yet."
        return f"{place} Once all agree: {then[0].lower()}{then[1:]}"
    return (
        then if stopping else f"{then} If the first attempt went through, or is only slow, it happens twice."
    )


def if_approved(votes: int, quorum: int) -> str:
    if votes + 1 < quorum:
        return f"Yours is approval {votes + 1} of {quorum}. It runs only once {quorum} people have approved."
    needed = "the only one needed" if quorum == 1 else f"the last of {quorum}"
    return f"Your approval is {needed}: it runs at once, with exactly these values."


async def follow_up(seen: Snapshot, decision_id: str) -> FollowUp:
    if not seen.ended and any(sent.id == decision_id for sent in (await history_tail.unread(seen)).decisions):
        return _UNJUDGED
    verdict = await seen.execution.ask(AgentRun.verdict, decision_id)
    if verdict is None and seen.ended:
        return FollowUp(status="failed", message="The run ended with no verdict on it.")
    if verdict is None or verdict.decision is None:
        return _UNJUDGED
    if verdict.status == "refused":
        return FollowUp(status="failed", message=f"It was refused. {verdict.message}")
    if verdict.decision.action == "deny" or verdict.decision.happened:
        return FollowUp(status="done", message=verdict.message)
    for event in await _later_events_of_call(seen, verdict):
        if event.kind == "call" and event.call.is_error:
            return FollowUp(status="failed", message=f"It did not go through. {clip(event.call.result, 500)}")
        if event.kind == "call":
            return FollowUp(status="done", message=f"It went through. {clip(event.call.result, 500)}")
        if event.kind == "settled":  # so any doubt before it is over
            break
        if event.kind == "request" and event.request.kind == "approval" and verdict.status == "settled":
            return FollowUp(
                status="failed", message="It has not run: it needs another approval, in the inbox."
            )
        if event.kind == "request" and event.request.kind == "in_doubt" and not seen.ended:
            return FollowUp(
                status="in_doubt", message="It may or may not have happened, and is in the inbox."
            )
    if seen.ended:
        return FollowUp(status="in_doubt", message="The run was stopped before the call had an outcome.")
    return FollowUp(status="under_way", message=f"{verdict.message} The call has no outcome yet.")


async def _later_events_of_call(seen: Snapshot, verdict: Verdict) -> list[Event]:
    """The latest first."""
    later: list[Event] = []
    events = await event_page(seen)
    while events:
        for event in reversed(events):
            if event.kind == "decision" and event.verdict.decision == verdict.decision:
                return [other for other in later if other.call_id == event.call_id]
            later.append(event)
        events = await event_page(seen, events[0].seq) if events[0].seq else []
    return []


async def follow_up_cancellation(seen: Snapshot) -> FollowUp:
    state = (await listing.summary(seen.temporal, seen.description.raw_info)).state
    if state == "cancelled":
        return FollowUp(status="done", message="The run was cancelled.")
    if seen.ended:
        return FollowUp(status="failed", message=f"The run ended first: it is {state}.")
    if seen.description.raw_description.HasField("pending_workflow_task"):
        return FollowUp(status="unconfirmed", message="It waits for a worker to act on it.")
    return FollowUp(status="under_way", message="It ends once its calls in flight or in doubt are settled.")
