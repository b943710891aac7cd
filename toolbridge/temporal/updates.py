"""An update that starts its workflow if need be."""

import asyncio
from collections.abc import Sequence
from typing import Any

from temporalio.client import Client, WithStartWorkflowOperation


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
        return await temporal.execute_update_with_start_workflow(
            update, args=args, start_workflow_operation=start
        )
    finally:
        started.cancel()
