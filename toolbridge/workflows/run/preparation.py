"""Getting ready for a user message: learning the agent's settings from the worker, and running its hooks."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.runs import ChatMessage
from toolbridge.records.tasks import AgentSettings
from toolbridge.records.turns import UNREAD, Prepared, PrepareTask
from toolbridge.temporal.priorities import FIRST_TURN_PRIORITY
from toolbridge.workflows.activities import HEARTBEAT_TIMEOUT, HOOK_RETRIES, abandon, why
from toolbridge.workflows.compat import Change

from .journal import Journal
from .waiting import Waiter

_ASKED_AT_ONCE = 4


async def load_settings(journal: Journal, waiter: Waiter) -> AgentSettings | None:
    """`None` if the run was cancelled first."""
    loading = workflow.start_local_activity(
        names.SETTINGS,
        journal.state.active_agent,
        result_type=AgentSettings,
        summary="Load the agent's settings",
        start_to_close_timeout=timedelta(seconds=10),
        retry_policy=RetryPolicy(maximum_attempts=5),
    )
    try:
        return loading.result() if await waiter.finished(loading) else None
    except (ActivityError, ApplicationError) as error:
        text = why(error) if isinstance(error, ActivityError) else error.message
    settings = (
        await _from_another_worker(journal, waiter) if journal.format.has(Change.ASK_OTHER_WORKERS) else None
    )
    if settings is None and not journal.cancelled:
        raise ApplicationError(text, type="UnknownAgent")
    return settings


async def _from_another_worker(journal: Journal, waiter: Waiter) -> AgentSettings | None:
    """During a deploy only some workers have a new agent, so many tasks go out over about eight seconds."""
    asked = [
        workflow.start_activity(
            names.FIND_AGENT,
            journal.state.active_agent,
            result_type=AgentSettings,
            summary="Look for a worker that has the agent",
            start_to_close_timeout=timedelta(seconds=10),
            retry_policy=RetryPolicy(backoff_coefficient=1, maximum_attempts=9),
        )
        for _ in range(_ASKED_AT_ONCE)
    ]

    def found() -> list[AgentSettings]:
        return [task.result() for task in asked if task.done() and not task.exception()]

    def over() -> bool:
        return bool(found()) or all(task.done() for task in asked)

    while not (over() or journal.cancelled):
        await waiter.until(over)
    settings = next(iter(found()), None)
    for task in asked:
        abandon(task)
    return settings


async def prepare(
    journal: Journal, waiter: Waiter, settings: AgentSettings, say: ChatMessage
) -> Prepared | None:
    """`None` if the run was cancelled first."""
    text_files = [file for file in say.files or () if file.is_text]
    if not (text_files or (settings.prepares and journal.format.has(Change.MESSAGE_HOOKS))):
        return Prepared()
    known = journal.state.instructions
    task = PrepareTask(
        scope=journal.scope(say.text),
        message=journal.state.events,
        known_instructions=None if known is None else digest(known),
        text_files=text_files or None,
    )
    preparing = workflow.start_activity(
        names.PREPARE,
        task,
        result_type=Prepared,
        summary="Run the agent's hooks for this message" if settings.prepares else "Read the message's files",
        start_to_close_timeout=timedelta(minutes=5),
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        retry_policy=HOOK_RETRIES,
        priority=FIRST_TURN_PRIORITY,
    )
    try:
        return preparing.result() if await waiter.finished(preparing) else None
    except ActivityError as error:
        if not settings.prepares:
            return Prepared(failure=f"The message's files could not be read. {why(error)}")
        return Prepared(text=UNREAD, failure=f"The agent's hooks could not be run. {why(error)}")
