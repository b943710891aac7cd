"""An app whose model refunds what the user's last word says, and ten times that for the order B-2."""

from toolbridge import Agent, tool
from toolbridge.testing import ScriptedModel, call


@tool(approval=True)
def pay(order: str, cents: int) -> str:
    """Pay."""
    raise AssertionError("A rehearsal ran a tool.")


@tool(effect="read")
def echo(text: str) -> str:
    """Say it back."""
    raise AssertionError("A rehearsal ran a tool.")


def _script(messages):
    if messages[-1].role == "tool":
        return "Refunded \x1b[31m."
    order = messages[-1].text
    return (
        call("echo", text=order)
        if order == "C-3"
        else call("pay", order=order, cents=50 if order == "B-2" else 5)
    )


agent = Agent("agent", ScriptedModel(_script), tools=[pay, echo])
