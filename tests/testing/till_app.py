"""Tools that append to a file, with and without protection against running twice."""

import os
from pathlib import Path

from toolbridge import NOT_HAPPENED, Agent, ToolContext, ToolError, tool


def entries():
    path = Path(os.environ["TILL_FILE"])
    return path.read_text().split() if path.exists() else []


def write(tool, ctx):
    with open(os.environ["TILL_FILE"], "a") as till:
        print(tool, ctx.idempotency_key, file=till)


@tool(effect="idempotent", approval=True, queue="payments")
def ignores_its_key(ctx: ToolContext) -> None:
    """Pay."""
    write("ignores_its_key", ctx)


@tool
async def cannot_be_checked(ctx: ToolContext) -> None:
    """Pay."""
    write("cannot_be_checked", ctx)


@tool(reconcile=lambda args, ctx: "found" if ctx.idempotency_key in entries() else NOT_HAPPENED)
def can_be_checked(ctx: ToolContext) -> None:
    """Pay."""
    write("can_be_checked", ctx)


@tool
def refuses() -> None:
    """Pay."""
    raise ToolError("The till is shut.")


till = Agent("till", "anthropic", tools=[ignores_its_key, cannot_be_checked, can_be_checked, refuses])
