"""An exchange: three effects that happen whole, or are taken back. No courier carries the product S-9."""

import sqlite3
from typing import Annotated, Any

from pydantic import BaseModel, Field

from toolbridge import Approval, Saga, ToolContext, ToolError, Undo, tool

from .database import transaction, usd
from .orders import OrderId, refundable_cents


class Exchange(BaseModel):
    order_id: OrderId
    sku: Annotated[str, Field(description="The product to send instead, such as S-1.")]


def _product(sku: str) -> sqlite3.Row:
    with transaction() as db:
        found: sqlite3.Row | None = db.execute("SELECT * FROM products WHERE sku = ?", [sku]).fetchone()
    if found is None:
        raise ToolError(f"There is no product {sku}.")
    return found


def _difference(args: Exchange, ctx: ToolContext) -> int:
    return max(0, int(_product(args.sku)["cents"]) - refundable_cents(args.order_id, "wrong_item", ctx))


def _book(table: str, ctx: ToolContext, *row: object) -> None:
    """Stands in for a service that takes an idempotency key. An undo books the opposite of its effect."""
    with transaction() as db:
        insert = f"INSERT OR IGNORE INTO {table} VALUES (?{', ?' * len(row)})"
        db.execute(insert, [ctx.idempotency_key, *row])


def by_order(args: Exchange, ctx: ToolContext) -> str:
    return args.order_id


def release(args: Exchange, result: str, ctx: ToolContext) -> None:
    _book("holds", ctx, args.order_id, args.sku, -1)


@tool(effect="idempotent", key=by_order, undo=Undo(release, effect="idempotent"))
def reserve_stock(args: Exchange, ctx: ToolContext) -> str:
    """Set the product aside."""
    _book("holds", ctx, args.order_id, args.sku, 1)
    return f"{args.sku} is set aside."


def give_back(args: Exchange, result: dict[str, int], ctx: ToolContext) -> None:
    _book("charges", ctx, args.order_id, -result["cents"])  # what was charged, though prices may have changed


@tool(effect="idempotent", queue="payments", key=by_order, undo=Undo(give_back, effect="idempotent"))
def charge_difference(args: Exchange, ctx: ToolContext) -> dict[str, int]:
    """Charge what the product costs above the order."""
    _book("charges", ctx, args.order_id, cents := _difference(args, ctx))
    return {"cents": cents}


@tool(effect="idempotent", key=by_order)
def ship(args: Exchange, ctx: ToolContext) -> str:
    """Send the product."""
    if not _product(args.sku)["ships"]:
        raise ToolError(f"No courier carries {args.sku}.")
    _book("shipments", ctx, args.order_id, args.sku)
    return f"{args.sku} is on its way."


def describe_exchange(args: Any, ctx: ToolContext) -> str:
    return f"Exchange order {args.order_id} for {args.sku}, and charge {usd(_difference(args, ctx))} USD."


exchange = Saga(
    "exchange",
    [reserve_stock, charge_difference, ship],
    description="Exchange a delivered order for another product. A person approves it first.",
    approval=Approval(preview=describe_exchange),
)
