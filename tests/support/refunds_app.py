"""The app that worker processes serve in fault tests and under chaos: one refund tool for each effect class.

A run's prompt is JSON that names the tool and its arguments.
"""

import json
import os
import time
import urllib.request
from datetime import timedelta

from tests.support.payment_service import checkpoint
from toolbridge import (
    NOT_HAPPENED,
    Agent,
    Approval,
    Guard,
    Limit,
    Pending,
    Saga,
    ToolContext,
    ToolError,
    Undo,
    tool,
)
from toolbridge.records.messages import AssistantMessage, ToolResult
from toolbridge.testing import ScriptedModel, call

FOLDER = os.environ["REFUNDS_FOLDER"]
TIMEOUT = timedelta(seconds=float(os.environ.get("REFUNDS_TIMEOUT", 30)))
SETTLE = timedelta(seconds=float(os.environ.get("REFUNDS_SETTLE", 1)))
# Retry blindly with no key, as a plain activity does.
UNPROTECTED = bool(os.environ.get("REFUNDS_UNPROTECTED"))
TWO_A_SHOP = Limit(
    "shop",
    count=2,
    window=timedelta(days=1),
    per=lambda args, ctx: ctx.context.get("shop", "one"),
    shared=True,
)


def post(path, **body):
    request = urllib.request.Request(
        os.environ["REFUNDS_URL"] + path, json.dumps(body | {"pid": os.getpid()}).encode()
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def refund_tool(name, *, sends_key=False, refuses_replays=False, waits=False, **options):
    def refund(order: str, cents: int, ctx: ToolContext):
        """Refund an order."""
        checkpoint(FOLDER, "before")
        key = ctx.idempotency_key if sends_key and not UNPROTECTED else None
        lag = ctx.context.get("lag", 0)
        answer = post(
            "/pay",
            order=order,
            cents=cents,
            key=key,
            reference=ctx.idempotency_key,
            lag=lag,
            run=ctx.workflow_id,
            tool=name,
            call=ctx.call_id,
        )
        if ctx.context.get("drops") and ctx.attempt == 1:
            raise ConnectionResetError
        if refuses_replays and answer["replayed"]:
            raise ToolError("This order is already refunded.")
        checkpoint(FOLDER, "after")
        return Pending("Waiting for the bank.", timedelta(minutes=2)) if waits else f"paid {cents}"

    if waits:
        refund.__annotations__["return"] = Pending

    if UNPROTECTED:
        options = {"effect": "idempotent", "key": options.get("key")}
    gate = Approval(quorum=lambda args, ctx: 1 + (args.cents > 25_000))
    return tool(name=name, approval=gate, queue="payments", timeout=TIMEOUT, **options)(refund)


def order_number(args, ctx):
    """Without the name of the shop, which an order can begin with."""
    return args.order.rpartition("/")[2]


def find(args, ctx):
    found = post("/find", reference=ctx.idempotency_key)["found"]
    return f"found {args.cents}" if found else NOT_HAPPENED


def exchange():
    """The refund comes last, so a denial of it takes the two steps before it back."""

    def booking(name):
        def book(path, order, ctx):
            post(path, order=order, step=name, reference=ctx.idempotency_key, key=None, lag=0.3)

        def act(order: str, ctx: ToolContext):
            """Book something."""
            book("/book", order, ctx)

        def booked(args, ctx):
            return "booked" if post("/find", reference=ctx.idempotency_key)["found"] else NOT_HAPPENED

        undo = Undo(lambda args, result, ctx: book("/unbook", args.order, ctx), reconcile=booked)
        return tool(name=name, undo=undo, reconcile=booked, settle=SETTLE, timeout=TIMEOUT, queue="payments")(
            act
        )

    return Saga("exchange", [booking("reserve"), booking("courier"), refund_tool("last_step")])


@tool(effect="read", attempts=1)
async def block(seconds: float):
    """Hold up the worker's event loop, as a careless async tool does."""
    time.sleep(seconds)  # noqa: ASYNC251


@tool(effect="read")
def lookup(order: str):
    """Look an order up."""
    return "delivered"


def script(messages):
    """Looks the order up `before` times, refunds it, looks `after` times, and repeats the refund's result."""
    plan = json.loads(messages[0].text)
    checkpoint(FOLDER, "first-turn")
    if "block" in plan:
        return call("block", seconds=plan["block"]) if len(messages) == 1 else "Done."
    before, turns = plan.get("before", 0), sum(isinstance(m, AssistantMessage) for m in messages)
    if turns == before:
        return call(plan["tool"], order=plan["order"], cents=plan["cents"])
    if turns <= before + plan.get("after", 0):
        return call("lookup", order=plan["order"])
    return [m.text for m in messages if isinstance(m, ToolResult)][before]


refunds = Agent(
    "refunds",
    model="chat:loopback" if os.environ.get("CHAT_BASE_URL") else ScriptedModel(script),
    tools=[
        lookup,
        block,
        refund_tool("once"),
        refund_tool("reconciled", reconcile=find, settle=SETTLE),
        refund_tool("idempotent", effect="idempotent", sends_key=True),
        refund_tool("keyed", effect="idempotent", sends_key=True, key=order_number),
        refund_tool("remembered", key=order_number, remember=timedelta(days=90)),
        refund_tool("awaited", waits=True),
        refund_tool("limited", limits=[TWO_A_SHOP]),
        exchange(),
        refund_tool("grumbling", effect="idempotent", sends_key=True, refuses_replays=True),
    ],
    max_steps=50,
)


def hand_over(messages):
    checkpoint(FOLDER, "handing-over" if len(messages) == 1 else "handed-back")
    return call("refunds", task=messages[0].text) if len(messages) == 1 else messages[-1].text


triage = Agent(
    "triage",
    model="chat:loopback" if os.environ.get("CHAT_BASE_URL") else ScriptedModel(hand_over),
    tools=[refunds.as_tool()],
    guard=Guard(result=lambda text, ctx: checkpoint(FOLDER, "accounting") or text),
)
