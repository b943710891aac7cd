"""Finding out what has come of a decision or a cancellation."""

from toolbridge.presentation.values import result_words
from toolbridge.records.decisions import Verdict
from toolbridge.records.events import Event
from toolbridge.records.status import FollowUp
from toolbridge.workflows.run.workflow import AgentRun

from .reading import history_tail
from .reading.events import event_page
from .reading.watch import Snapshot
from .search import listing

_UNJUDGED = FollowUp(status="unconfirmed", message="It waits for a worker to judge it.")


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
            return FollowUp(
                status="failed",
                message=f"It did not go through. {result_words(event.call.result, 500)}".strip(),
            )
        if event.kind == "call" and event.call.repeats:
            return FollowUp(status="done", message="It repeats an earlier call, so it did not run again.")
        if event.kind == "call":
            return FollowUp(
                status="done", message=f"It went through. {result_words(event.call.result, 200)}".strip()
            )
        # The events come latest first, so any doubt beyond this one has been settled.
        if event.kind == "settled":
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
                of_call = (other for other in later if other.call_id == event.call_id)
                # A sub-agent's requests are among its parent's events, under the call that started it.
                return [
                    other for other in of_call if not other.request or other.request.workflow_id == seen.id
                ]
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
