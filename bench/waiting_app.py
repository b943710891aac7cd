"""Agents whose runs wait: for a person, or for a callback."""

import os

from toolbridge import Agent, Model, Pending, tool

model = Model("chat:instant", base_url=os.environ["BENCH_MODEL_URL"])


async def read(page: int) -> str:
    """Read a page."""
    return "Read."


@tool(effect="read", name="read")
async def await_page(page: int) -> Pending:
    """Ask for a page."""
    return Pending("Waiting for the page.")


agents = [
    Agent("approval", model, tools=[tool(approval=True)(read)]),
    Agent("callback", model, tools=[await_page]),
]
