"""Stands in for a payment API, and behaves as one does."""

import sqlite3
from decimal import Decimal

from pydantic import BaseModel

from .database import transaction, usd


class PaymentRefused(Exception):
    """No money moved."""


class Receipt(BaseModel):
    refund_id: str
    order_id: str
    amount_usd: Decimal


def refund(order_id: str, cents: int, *, key: str) -> Receipt:
    """The same key gives the first receipt again. An order is never refunded past its total."""
    with transaction() as db:
        if first := db.execute("SELECT * FROM refunds WHERE idempotency_key = ?", [key]).fetchone():
            if (first["order_id"], first["cents"]) != (order_id, cents):
                raise PaymentRefused(f"This key was already used, for {usd(first['cents'])} USD.")
            return _receipt(first)
        left = db.execute(
            "SELECT total_cents - (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id)"
            " FROM orders WHERE id = ?",
            [order_id],
        ).fetchone()
        if left is None or not 0 < cents <= left[0]:
            raise PaymentRefused(f"{usd(cents)} USD is not within what is left to refund on {order_id}.")
        insert = "INSERT INTO refunds (idempotency_key, order_id, cents) VALUES (?, ?, ?) RETURNING *"
        return _receipt(db.execute(insert, [key, order_id, cents]).fetchone())


def receipts(order_id: str | None = None) -> list[Receipt]:
    with transaction() as db:
        rows = db.execute(
            "SELECT * FROM refunds WHERE order_id = coalesce(?, order_id) ORDER BY id", [order_id]
        )
        return [_receipt(row) for row in rows]


def _receipt(row: sqlite3.Row) -> Receipt:
    return Receipt(refund_id=f"R-{row['id']}", order_id=row["order_id"], amount_usd=usd(row["cents"]))
