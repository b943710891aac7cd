"""A run as it is now."""

from toolbridge.client.search import listing
from toolbridge.records.runs import Backlog, OpenRequests, Progress, Status, Summary
from toolbridge.workflows.run import AgentRun

from . import history_tail
from .watch import Snapshot


async def progress_of(seen: Snapshot) -> Progress:
    return await seen.execution.ask(AgentRun.progress) or Progress()


async def backlog_of(seen: Snapshot) -> Backlog:
    """Only a chat can have queued messages, so no other run is asked."""
    summary = await listing.summary(seen.temporal, seen.description.raw_info)
    progress = await progress_of(seen) if summary.chat else Progress()
    return combined(summary, progress, await history_tail.unread(seen)).backlog


async def status_of(seen: Snapshot) -> Status:
    summary = await listing.summary(seen.temporal, seen.description.raw_info)
    progress = await progress_of(seen)
    awaited = (None if seen.ended else await seen.execution.ask(AgentRun.requests)) or OpenRequests()
    status = combined(summary, progress, await history_tail.unread(seen))
    status.requests, status.waits = awaited.requests, awaited.waits or []
    status.state = (
        summary.state if seen.ended else "waiting" if status.requests or status.waits else "running"
    )
    return status


def combined(summary: Summary, progress: Progress, unread: Backlog) -> Status:
    """All but the run's requests."""
    messages = {say.id: say for say in [*progress.queued, *unread.messages]}
    backlog = {"messages": list(messages.values()), "closing": progress.closing or unread.closing}
    now = {
        "spend": progress.spend,
        "partial": False,
        "context": summary.context if progress.context is None else progress.context,
        "steps": progress.steps,
        "conversation": progress.conversation,
        "backlog": unread.model_copy(update=backlog),
        "deadline": progress.deadline,
    }
    return Status.model_validate(dict(summary) | now)
