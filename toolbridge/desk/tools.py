"""The desk's tools, one for each kind of effect."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from toolbridge import NOT_HAPPENED, Approval, Limit, ToolContext, ToolError, tool

from . import outbox, payments
from .database import transaction, usd
from .orders import Order, OrderId, Reason, customer_of, own_order, refundable_cents

TWO_PEOPLE_OVER_CENTS = 250_00
FINANCE_OVER_CENTS = 1000_00


@tool(effect="read")
def lookup_order(order_id: OrderId, ctx: ToolContext) -> Order:
    """Look up an order's status, total and number of items."""
    return own_order(order_id, ctx)


class Refund(BaseModel):
    # No amount: the code works that out, so neither a model nor a customer can name one.
    order_id: OrderId
    reason: Reason


@tool(effect="read")
def refund_quote(args: Refund, ctx: ToolContext) -> dict[str, object]:
    """Say how much a refund of a delivered order would be. It pays nothing."""
    return {"order_id": args.order_id, "amount_usd": usd(refundable_cents(args.order_id, args.reason, ctx))}


@tool(effect="idempotent")
def open_ticket(
    summary: Annotated[str, Field(min_length=1, max_length=200)],
    ctx: ToolContext,
    priority: Literal["low", "normal", "high"] = "normal",
) -> dict[str, str]:
    """Open a ticket for a person on the support team to follow up."""
    with transaction() as db:
        db.execute(
            "INSERT INTO tickets (idempotency_key, customer, summary, priority) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (idempotency_key) DO NOTHING",
            [ctx.idempotency_key, customer_of(ctx), summary, priority],
        )
        row = db.execute("SELECT id FROM tickets WHERE idempotency_key = ?", [ctx.idempotency_key]).fetchone()
    return {"ticket_id": f"T-{row['id']}"}


def describe_refund(args: Refund, ctx: ToolContext) -> str:
    cents = refundable_cents(args.order_id, args.reason, ctx)
    if paid := payments.receipts(args.order_id):  # nobody should be asked about a refund that cannot be paid
        raise ToolError(
            f"{args.order_id} was already refunded: {paid[0].amount_usd} USD, {paid[0].refund_id}."
        )
    reason = args.reason.replace("_", " ")
    return f"Refund {usd(cents)} USD to customer {customer_of(ctx)} for order {args.order_id} ({reason})."


def people_needed(args: Refund, ctx: ToolContext) -> int:
    return 2 if refundable_cents(args.order_id, args.reason, ctx) > TWO_PEOPLE_OVER_CENTS else 1


def who_decides(args: Refund, ctx: ToolContext) -> list[str]:
    return ["finance"] if refundable_cents(args.order_id, args.reason, ctx) > FINANCE_OVER_CENTS else []


A_CUSTOMERS_DAY = Limit(
    "refunds-for-a-customer",
    count=3,
    window=timedelta(days=1),
    per=lambda args, ctx: customer_of(ctx),
    over=Approval(groups=["leads"]),
)


@tool(
    effect="idempotent",
    queue="payments",
    # One refund for an order, however often and wherever it is asked for.
    key=lambda args, ctx: args.order_id,
    limits=[A_CUSTOMERS_DAY],
    approval=Approval(
        preview=describe_refund,
        quorum=people_needed,
        groups=who_decides,
        escalate={timedelta(hours=4): ["leads"]},
    ),
)
def issue_refund(args: Refund, ctx: ToolContext) -> payments.Receipt:
    """Pay a refund for a delivered order. A person approves it first."""
    cents = refundable_cents(args.order_id, args.reason, ctx)
    try:
        return payments.refund(args.order_id, cents, key=ctx.idempotency_key)
    except payments.PaymentRefused as refusal:
        raise ToolError(f"The refund was refused. {refusal}") from None


def find_confirmation(args: object, ctx: ToolContext) -> object:
    message_id = outbox.find(ctx.idempotency_key)
    return {"message_id": message_id} if message_id else NOT_HAPPENED


# The outbox cannot deduplicate, so after a crash it is searched. `settle` covers a wait for SQLite's lock.
@tool(effect="once", reconcile=find_confirmation, settle=timedelta(seconds=10))
def send_confirmation(order_id: OrderId, ctx: ToolContext) -> dict[str, str]:
    """Send the customer a written confirmation of a refund that has been paid."""
    own_order(order_id, ctx)
    paid = payments.receipts(order_id)
    if not paid:
        raise ToolError(f"{order_id} has not been refunded, so there is nothing to confirm.")
    body = f"We have refunded {paid[0].amount_usd} USD for order {order_id} ({paid[0].refund_id})."
    return {"message_id": outbox.send(customer_of(ctx), body, reference=ctx.idempotency_key)}
