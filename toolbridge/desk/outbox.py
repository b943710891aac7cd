"""Stands in for a mail service: it takes no idempotency key, so sending twice sends two."""

from .database import transaction


def send(customer: str, body: str, *, reference: str) -> str:
    with transaction() as db:
        insert = "INSERT INTO outbox (reference, customer, body) VALUES (?, ?, ?)"
        return f"M-{db.execute(insert, [reference, customer, body]).lastrowid}"


def find(reference: str) -> str | None:
    with transaction() as db:
        row = db.execute("SELECT id FROM outbox WHERE reference = ?", [reference]).fetchone()
        return f"M-{row['id']}" if row else None
