"""A run as it is now."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from toolbridge.client.availability import explained
from toolbridge.client.search import listing
from toolbridge.errors import NoSuchRun
from toolbridge.records.runs import OpenRequests, Receipt
from toolbridge.records.status import Backlog, Progress, Status, Summary
from toolbridge.records.turns import UNREAD
from toolbridge.records.usage import Spend
from toolbridge.workflows.run.workflow import AgentRun

from . import history_tail
from .watch import Snapshot, snapshot


async def progress_of(seen: Snapshot) -> Progress:
    return await seen.execution.ask(AgentRun.progress) or Progress()


async def receipt_of(seen: Snapshot, message_id: str) -> Receipt | None:
    """`None` if the chat has refused the message, or was never sent it."""
    unread = (await history_tail.unread(seen)).messages  # first, since a worker may take it in meanwhile
    receipt = await seen.execution.ask(AgentRun.receipt, message_id)
    if receipt and not receipt.refusal:
        return receipt
    return next(
        (Receipt(digest=say.digest, origin=say.origin) for say in unread if say.id == message_id), None
    )


async def own_backlog(seen: Snapshot) -> Backlog:
    """Only a chat can have queued messages, so no other run is asked."""
    summary = await listing.summary(seen.temporal, seen.description.raw_info)
    progress = await progress_of(seen) if summary.chat else Progress()
    return combined(summary, progress, await history_tail.unread(seen)).backlog


async def backlog_of(seen: Snapshot) -> Backlog:
    return await with_runs_above(seen, await own_backlog(seen))


async def with_runs_above(
    seen: Snapshot, backlog: Backlog, read: Callable[[Snapshot], Awaitable[Backlog]] = own_backlog
) -> Backlog:
    """A message or a cancellation that waits in a run concerns all of its open sub-agents too."""
    backlog = backlog.model_copy()
    with suppress(NoSuchRun), explained(seen.temporal, seen.id):  # a parent can be past retention
        while not seen.ended and (
            parent := (await listing.summary(seen.temporal, seen.description.raw_info)).parent
        ):
            above = await read(seen := await snapshot(seen.temporal, parent))
            backlog.messages, backlog.cancelled_by = (
                above.messages,
                backlog.cancelled_by or above.cancelled_by,
            )
    return backlog


async def awaited_in_tree(seen: Snapshot) -> OpenRequests:
    """A run knows as many of its sub-agents' requests as fit, and they are asked for the rest."""
    awaited = (None if seen.ended else await seen.execution.ask(AgentRun.requests)) or OpenRequests()
    if awaited.complete:
        return awaited
    requests = [request for request in awaited.requests if request.workflow_id == seen.id]
    waits = [wait for wait in awaited.waits or () if wait.workflow_id == seen.id]
    for child in seen.children:
        below = await awaited_in_tree(await snapshot(seen.temporal, child))
        requests, waits = requests + below.requests, waits + (below.waits or [])
    return OpenRequests(requests=requests, waits=waits or None)


async def status_of(seen: Snapshot) -> Status:
    status = await own_status(seen)
    status.backlog = await with_runs_above(seen, status.backlog)
    return await with_runs_below(seen, status)


async def with_runs_below(
    seen: Snapshot, status: Status, read: Callable[[Snapshot], Awaitable[Progress]] = progress_of
) -> Status:
    """A sub-agent reports its cost only when it waits or ends, so those at work are asked."""

    async def up_to_date(known: Status | Progress) -> tuple[Spend, dict[str, Spend]]:
        total, children = known.spend, dict(known.subagents)
        for id, reported in known.subagents.items():
            with suppress(NoSuchRun), explained(seen.temporal, id):  # it has yet to begin
                children[id], _ = await up_to_date(await read(await snapshot(seen.temporal, id)))
                total = total - reported + children[id]
        return total, children

    spend, subagents = await up_to_date(status)
    return status.model_copy(update={"spend": spend, "subagents": subagents})


async def own_status(seen: Snapshot) -> Status:
    summary = await listing.summary(seen.temporal, seen.description.raw_info)
    progress, awaited = await progress_of(seen), await awaited_in_tree(seen)
    status = combined(summary, progress, await history_tail.unread(seen))
    status.requests, status.waits = awaited.requests, awaited.waits or []
    waits = status.requests or status.waits or status.takeover
    status.state = summary.state if seen.ended else "waiting" if waits else "running"
    return status


def combined(summary: Summary, progress: Progress, unread: Backlog) -> Status:
    """All but the run's requests."""
    messages = {say.id: say for say in progress.queued}
    for say in unread.messages:
        messages.setdefault(say.id, say if progress.unguarded else say.model_copy(update={"text": UNREAD}))
    backlog = {"messages": list(messages.values()), "closing": progress.closing or unread.closing}
    now = {
        "spend": progress.spend,
        "own_spend": progress.own_spend,
        "subagents": progress.subagents,
        "partial": False,
        "context": summary.context if progress.context is None else progress.context,
        "steps": progress.steps,
        "half_done": progress.open_sagas if summary.closed_at else [],
        "conversation": progress.conversation,
        "backlog": unread.model_copy(update=backlog),
        "deadline": progress.deadline,
    }
    return Status.model_validate(dict(summary) | now)
