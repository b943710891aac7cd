"""An app that each release and today's code can serve. Its payments are lines in a file."""

import json
from datetime import timedelta
from pathlib import Path

import toolbridge
from toolbridge import Agent, Approval, ToolContext, tool
from toolbridge.testing import ScriptedModel, call

GATE = Approval(quorum=lambda args, ctx: args.people)


def pay(order: str, people: int, ctx: ToolContext):
    """Pay."""
    with Path("payments").open("a") as payments:
        payments.write(f"{order}\n")
    if order == "doubt":
        raise OSError("The answer was lost.")
    return toolbridge.Pending("At the bank.") if order == "callback" else f"paid {order}"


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
        return call(plan.get("tool", "pay"), order=plan["order"], people=plan.get("people", 1))
    return results[-1]


def hand_over(messages):
    return call("shop", task=messages[-1].text) if messages[-1].role == "user" else messages[-1].text


tools = [tool(approval=GATE, key=lambda args, ctx: args.order)(pay), look]
if hasattr(toolbridge, "Pending"):  # format 1 had no callbacks, sub-agents or keys across runs
    held = tool(name="held", approval=GATE, key=lambda args, ctx: args.order, remember=timedelta(days=90))
    shop = Agent("shop", ScriptedModel(script), tools=[*tools, held(pay)])
    triage = Agent("triage", ScriptedModel(hand_over), tools=[shop.as_tool()])
else:
    shop = Agent("shop", ScriptedModel(script), tools=tools)
