"""What the model was given at one step of a run."""

from temporalio.client import Client

from toolbridge.client.availability import explained
from toolbridge.errors import NoSuchRun
from toolbridge.records.turns import ModelRequest
from toolbridge.workflows.run.workflow import AgentRun

from .execution import Execution
from .watch import snapshot


async def model_request_at(temporal: Client, workflow_id: str, step: int) -> ModelRequest:
    with explained(temporal, workflow_id):
        execution = await _maker_of((await snapshot(temporal, workflow_id)).execution, step)
        given = await execution.ask(AgentRun.model_request, step, 0) if execution else None
        if not (execution and given):
            raise NoSuchRun(f"The run {workflow_id!r} has no step {step}, or Temporal no longer retains it.")
        while given.more and (page := await execution.ask(AgentRun.model_request, step, len(given.messages))):
            given.messages, given.more = given.messages + page.messages, page.more
    return given


async def _maker_of(latest: Execution, step: int) -> Execution | None:
    """Found by the executions' inputs, so that only one is replayed."""
    execution: Execution | None = latest
    while execution:
        state, previous = await execution.beginning()
        if state.step < step:
            return execution
        execution = execution.sibling(previous)
    return None
