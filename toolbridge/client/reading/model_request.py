"""What the model was given at one step of a run, or in a request that gave no turn."""

from temporalio.client import Client

from toolbridge.client.availability import explained
from toolbridge.errors import NoSuchRun
from toolbridge.records.turns import ModelRequest
from toolbridge.workflows.run.workflow import AgentRun

from .execution import Execution
from .watch import snapshot


async def model_request_at(
    temporal: Client, workflow_id: str, step: int, event: int | None = None
) -> ModelRequest:
    """`event`, which takes the place of `step`, is the `seq` of a `retry` event."""
    with explained(temporal, workflow_id):
        execution = await _maker_of((await snapshot(temporal, workflow_id)).execution, step, event)
        given = await execution.ask(AgentRun.model_request, step, 0, event) if execution else None
        if not (execution and given):
            what = f"step {step}" if event is None else f"request for a turn at event {event}"
            raise NoSuchRun(f"The run {workflow_id!r} has no {what}, or Temporal no longer retains it.")
        while given.more and (
            page := await execution.ask(AgentRun.model_request, step, len(given.messages), event)
        ):
            given.messages, given.more = given.messages + page.messages, page.more
    return given


async def _maker_of(latest: Execution, step: int, event: int | None) -> Execution | None:
    """Found by the executions' inputs, so that only one is replayed."""
    execution: Execution | None = latest
    while execution:
        state, previous = await execution.beginning()
        if state.step < step if event is None else state.events <= event:
            return execution
        execution = execution.sibling(previous)
    return None
