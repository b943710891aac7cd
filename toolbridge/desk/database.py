"""The desk's SQLite file. Money is stored in whole cents."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path

# One list of statements for each version. A released one is never edited; add another.
_MIGRATIONS = [
    [
        """CREATE TABLE orders (
            id TEXT PRIMARY KEY, customer TEXT NOT NULL, status TEXT NOT NULL,
            total_cents INTEGER NOT NULL, items INTEGER NOT NULL)""",
        """CREATE TABLE refunds (
            id INTEGER PRIMARY KEY, idempotency_key TEXT NOT NULL UNIQUE,
            order_id TEXT NOT NULL REFERENCES orders, cents INTEGER NOT NULL CHECK (cents > 0))""",
        """CREATE TABLE tickets (
            id INTEGER PRIMARY KEY, idempotency_key TEXT NOT NULL UNIQUE,
            customer TEXT NOT NULL, summary TEXT NOT NULL, priority TEXT NOT NULL)""",
        """CREATE TABLE outbox (
            id INTEGER PRIMARY KEY, reference TEXT NOT NULL, customer TEXT NOT NULL, body TEXT NOT NULL)""",
        """INSERT INTO orders VALUES
            ('A-1042', 'c-1', 'shipped', 12990, 3),
            ('A-2088', 'c-1', 'delivered', 5400, 1),
            ('B-3001', 'c-2', 'delivered', 31050, 2)""",
    ],
    ["INSERT OR IGNORE INTO orders VALUES ('C-7500', 'c-3', 'delivered', 189000, 1)"],
    [
        "CREATE TABLE products (sku TEXT PRIMARY KEY, cents INTEGER NOT NULL, ships INTEGER NOT NULL)",
        "CREATE TABLE holds (idempotency_key TEXT PRIMARY KEY, order_id TEXT, sku TEXT, items INTEGER)",
        "CREATE TABLE charges (idempotency_key TEXT PRIMARY KEY, order_id TEXT, cents INTEGER)",
        "CREATE TABLE shipments (idempotency_key TEXT PRIMARY KEY, order_id TEXT, sku TEXT)",
        "INSERT INTO products VALUES ('S-1', 6900, TRUE), ('S-9', 19900, FALSE)",
    ],
]


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    """Holds the write lock from the start, so that a check and the write that follows it are one step."""
    path = Path(os.environ.get("DESK_DATABASE") or ".toolbridge/desk.sqlite")
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path, timeout=10, isolation_level=None)) as db, db:
        db.row_factory = sqlite3.Row
        db.execute("BEGIN IMMEDIATE")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        for number, statements in enumerate(_MIGRATIONS[version:], version + 1):
            for statement in statements:
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {number}")
        yield db


def usd(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)
