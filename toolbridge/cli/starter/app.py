"""An agent for `toolbridge dev`. For a real model, put APP_MODEL=anthropic and a key in .env."""

import os
import sqlite3
from contextlib import closing

from toolbridge import Agent, Approval, ToolContext, ToolError, tool
from toolbridge.testing import ScriptedModel, call

TOTAL_CENTS = {"A-1": 5400, "A-2": 1299}


def payments() -> sqlite3.Connection:
    """Stands in for your payment API."""
    db = sqlite3.connect(os.environ.get("APP_DATABASE", "payments.sqlite"))
    db.execute("CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT, cents INTEGER)")
    return db


@tool(effect="read")
def lookup_order(order_id: str) -> str:
    """Look up an order's total by its ID."""
    if order_id not in TOTAL_CENTS:
        raise ToolError(f"There is no order {order_id}. Ask the customer to check the ID.")
    dollars, cents = divmod(TOTAL_CENTS[order_id], 100)
    return f"{dollars}.{cents:02} USD"


@tool(
    effect="idempotent",  # safe to retry, because the key is passed to a system that honours it
    key=lambda args, ctx: args.order_id,  # one refund for an order, however often it is asked for
    approval=Approval(preview=lambda args, ctx: f"Refund {lookup_order(args.order_id)} for {args.order_id}."),
)
def refund_order(order_id: str, ctx: ToolContext) -> str:
    """Refund an order in full. A person approves it first."""
    with closing(payments()) as db, db:
        row = (ctx.idempotency_key, order_id, TOTAL_CENTS[order_id])
        db.execute("INSERT INTO refunds VALUES (?, ?, ?) ON CONFLICT (key) DO NOTHING", row)
    return f"Refunded {lookup_order(order_id)}."


script = ScriptedModel(
    [
        call("lookup_order", order_id="A-1"),
        call("refund_order", order_id="A-1"),
        "That is the end of my script, whatever you asked. Set APP_MODEL for a real model.",
    ]
)

shop = Agent(
    "shop",
    model=os.environ.get("APP_MODEL") or script,
    instructions="You help the customers of a shop. Look an order up before you refund it.",
    tools=[lookup_order, refund_order],
)
