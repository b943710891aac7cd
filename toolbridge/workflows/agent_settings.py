"""Learning an agent's settings from the worker, for each user message."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from toolbridge.records import names
from toolbridge.records.tasks import AgentSettings

from .failures import why
from .journal import Journal
from .waiting import Waiter


async def load_settings(journal: Journal, waiter: Waiter) -> AgentSettings | None:
    """`None` if the run was cancelled first."""
    loading = workflow.start_local_activity(
        names.SETTINGS,
        journal.state.agent,
        result_type=AgentSettings,
        summary="Load the agent's settings",
        start_to_close_timeout=timedelta(seconds=10),
        retry_policy=RetryPolicy(maximum_attempts=5),
    )
    try:
        return loading.result() if await waiter.finished(loading) else None
    except (ActivityError, ApplicationError) as error:
        text = why(error) if isinstance(error, ActivityError) else error.message
        raise ApplicationError(text, type="UnknownAgent") from None
