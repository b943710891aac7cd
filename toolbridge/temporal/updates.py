"""Sending an update, so that it fails as any other request to Temporal does."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from temporalio.client import Client, RPCTimeoutOrCancelledError, WithStartWorkflowOperation, WorkflowHandle


async def update_running(workflow: WorkflowHandle[Any, Any], update: Any, args: Sequence[object]) -> Any:
    with _plain_errors():
        return await workflow.execute_update(update, args=args)


async def update_with_start(
    temporal: Client,
    start: WithStartWorkflowOperation[Any, Any],
    update: Any,
    args: Sequence[object],
) -> Any:
    """The SDK also puts a failure in the start's own future, and asyncio logs one that nobody reads."""
    started = asyncio.ensure_future(start.workflow_handle())
    started.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        with _plain_errors():
            return await temporal.execute_update_with_start_workflow(
                update, args=args, start_workflow_operation=start
            )
    finally:
        started.cancel()


@contextmanager
def _plain_errors() -> Iterator[None]:
    """The SDK wraps a cancellation in an error of its own, so `asyncio.timeout` would not see its own."""
    try:
        yield
    except RPCTimeoutOrCancelledError as error:
        raise error.__cause__ or error from None
