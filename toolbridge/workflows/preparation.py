"""Running an agent's hooks for a user message, before its first turn."""

from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ActivityError

from toolbridge.records import names
from toolbridge.records.base import digest
from toolbridge.records.tasks import AgentSettings
from toolbridge.records.turns import UNREAD, Prepared, PrepareTask

from . import priorities
from .calls.executors import HOOK_RETRIES
from .failures import HEARTBEAT_TIMEOUT, why
from .journal import Journal
from .waiting import Waiter


async def prepare(journal: Journal, waiter: Waiter, settings: AgentSettings, text: str) -> Prepared | None:
    """`None` if the run was cancelled first."""
    if not (settings.prepares and journal.patched("message-hooks")):
        return Prepared()
    known = journal.state.instructions
    task = PrepareTask(
        scope=journal.scope(text),
        message=journal.state.events,
        known_instructions=None if known is None else digest(known),
    )
    preparing = workflow.start_activity(
        names.PREPARE,
        task,
        result_type=Prepared,
        summary="Run the agent's hooks for this message",
        start_to_close_timeout=timedelta(minutes=5),
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        retry_policy=HOOK_RETRIES,
        priority=priorities.FIRST_TURN,
    )
    try:
        return preparing.result() if await waiter.finished(preparing) else None
    except ActivityError as error:
        return Prepared(text=UNREAD, failure=f"The agent's hooks could not be run. {why(error)}")
