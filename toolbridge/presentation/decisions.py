"""What a decision would do, and what someone decided."""

from datetime import UTC, datetime

from toolbridge.records.decisions import Decision, Request
from toolbridge.records.runs import Status

_NOUNS = {"approve": "an approval", "deny": "a denial", "resolve": "an answer"}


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
