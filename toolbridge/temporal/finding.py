"""Asking Temporal about a workflow that may have ended, been deleted or never begun."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from temporalio.client import WorkflowExecutionDescription, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode


@contextmanager
def if_found(*, queried: bool = False) -> Iterator[None]:
    """Leaves the block if the workflow is not there.

    If it is `queried`, one that was terminated before its first task counts too: it can answer nothing.
    """
    try:
        yield
    except RPCError as error:
        is_mute = queried and error.status is RPCStatusCode.FAILED_PRECONDITION
        if not (error.status is RPCStatusCode.NOT_FOUND or is_mute):
            raise


async def described(workflow: WorkflowHandle[Any, Any]) -> WorkflowExecutionDescription | None:
    with if_found():
        return await workflow.describe()
    return None
