"""What the worker serves under load. Each payment is a line in a file."""

import asyncio
import os
import time
from pathlib import Path

from toolbridge import Agent, Model, ToolContext, tool
from toolbridge.testing import ScriptedModel, call

model = Model("chat:slow", base_url=os.environ["BENCH_SLOW_URL"])


async def pay(ctx: ToolContext) -> str:
    """Pay."""
    with Path(os.environ["BENCH_PAYMENTS"]).open("a") as payments:  # noqa: ASYNC230
        payments.write(f"{ctx.workflow_id} {time.time()}\n")
    await asyncio.sleep(ctx.context.get("seconds", 1))
    return "Paid."


@tool(effect="read", attempts=1)
async def block() -> None:
    """Hold up the event loop, as a careless async tool does."""
    time.sleep(8)  # noqa: ASYNC251


agents = [
    Agent("payer", model, tools=[tool(pay)]),
    Agent("gated", model, tools=[tool(approval=True)(pay)]),
    Agent("retrier", ScriptedModel([call("pay"), "Done."]), tools=[tool(effect="idempotent")(pay)]),
    Agent("blocker", ScriptedModel([call("block"), "Done."]), tools=[block]),
]
