"""The same agent on each framework. Each module's `serving()` runs a worker and yields a `Play`."""

import os
from collections.abc import Awaitable, Callable

from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

Play = Callable[[str, int], Awaitable[str]]
"""Takes a workflow ID and a number of tool turns, and gives the answer."""

ADDRESS = os.environ["TEMPORAL_ADDRESS"]
MODEL_URL = os.environ["BENCH_MODEL_URL"]
INSTRUCTIONS = "Read the pages in order."
# Without this, the peers' sandboxes would import their agents again for each run.
SANDBOX = SandboxedWorkflowRunner(restrictions=SandboxRestrictions.default.with_passthrough_modules("bench"))


async def read(page: int) -> str:
    """Read a page."""
    return f"This is page {page}. ".ljust(4000, "x")
