"""The app whose worker processes the telemetry tests watch."""

import logging
from datetime import timedelta

from toolbridge import Agent, Approval, tool


@tool(approval=True)
def pay(order: str):
    """Pay."""
    logging.getLogger("shop").warning("paying")
    if order.endswith("lost"):
        raise ConnectionError("The line dropped.")
    return f"paid {order}"


@tool(approval=Approval(timeout=timedelta(milliseconds=50)))
def hurry():
    """Nobody is quick enough to approve this."""


agent = Agent("agent", "chat:shop-model", instructions="secret instructions", tools=[pay, hurry])
