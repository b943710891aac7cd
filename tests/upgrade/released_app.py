"""An app that the first release and today's code can both serve. Its payments are lines in a file."""

import json
from pathlib import Path

from toolbridge import Agent, Approval, ToolContext, tool
from toolbridge.testing import ScriptedModel, call


@tool(approval=Approval(quorum=lambda args, ctx: args.people), key=lambda args, ctx: args.order)
def pay(order: str, people: int, ctx: ToolContext):
    """Pay."""
    with Path("payments").open("a") as payments:
        payments.write(f"{order}\n")
    if order == "doubt":
        raise OSError("The answer was lost.")
    return f"paid {order}"


@tool(effect="read")
def look():
    """Look."""
    return "fine"


def script(messages):
    asked = max(n for n, message in enumerate(messages) if message.role == "user")
    plan, results = json.loads(messages[asked].text), [m.text for m in messages[asked:] if m.role == "tool"]
    if len(results) < plan.get("looks", 0):
        return call("look")
    if len(results) == plan.get("looks", 0):
        return call("pay", order=plan["order"], people=plan.get("people", 1))
    return results[-1]


shop = Agent("shop", ScriptedModel(script), tools=[pay, look])
