"""Orders, who may see them, and what a refund of one is worth."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from toolbridge import ToolContext, ToolError

from .database import transaction, usd

OrderId = Annotated[str, Field(pattern=r"^[A-Z]-[0-9]{4}$", description="Such as A-1234.")]
Reason = Literal["damaged", "wrong_item", "late"]

_PERCENT_REFUNDED: dict[Reason, int] = {"damaged": 100, "wrong_item": 100, "late": 20}


class Order(BaseModel):
    order_id: str
    status: str
    total_usd: Decimal
    items: int


def customer_of(ctx: ToolContext) -> str:
    """From the caller's context, which no prompt can talk the model into changing."""
    customer = ctx.context.get("customer")
    if not isinstance(customer, str) or not customer:
        raise ToolError("No customer is signed in: the run was started without `customer` in its context.")
    return customer


def own_order(order_id: str, ctx: ToolContext) -> Order:
    with transaction() as db:
        select = "SELECT * FROM orders WHERE id = ? AND customer = ?"
        row = db.execute(select, [order_id, customer_of(ctx)]).fetchone()
    if row is None:  # the same words as for another customer's order, so that neither is given away
        raise ToolError(f"This customer has no order {order_id}. Ask them to check the ID.")
    return Order(
        order_id=row["id"], status=row["status"], total_usd=usd(row["total_cents"]), items=row["items"]
    )


def refundable_cents(order_id: str, reason: Reason, ctx: ToolContext) -> int:
    order = own_order(order_id, ctx)
    if order.status != "delivered":
        raise ToolError(f"{order_id} is {order.status}; only a delivered order can be refunded.")
    return round(order.total_usd * _PERCENT_REFUNDED[reason])  # dollars times percent is cents
