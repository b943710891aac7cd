"""Signing decisions, and checking their signatures."""

import base64
from collections.abc import Collection
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from toolbridge.records.base import digest
from toolbridge.records.decisions import Decision, Signature
from toolbridge.records.signatures import SignatureError, Subject, statement


def new_pair() -> tuple[str, str]:
    """A signing key and the key to trust, as the settings take them."""
    private = Ed25519PrivateKey.generate()
    return _text(private.private_bytes_raw()), _text(private.public_key().public_bytes_raw())


def signed(key: bytes, subject: Subject, decision: Decision) -> Decision:
    private, preview = Ed25519PrivateKey.from_private_bytes(key), digest(subject.preview)
    signature = Signature(
        key=_text(private.public_key().public_bytes_raw()),
        value=_text(private.sign(statement(subject, decision, preview))),
        preview=preview,
    )
    return decision.model_copy(update={"signature": signature})


def signature_error_in(
    trusted: Collection[bytes], subject: Subject, decision: Decision
) -> SignatureError | None:
    """The preview is checked only if the subject has one: a tool's worker does not know it."""
    if (signature := decision.signature) is None:
        return "unsigned"
    if (key := next((key for key in trusted if _text(key) == signature.key), None)) is None:
        return "untrusted"
    preview = digest(subject.preview) if subject.preview else signature.preview
    try:
        value = base64.b64decode(signature.value, validate=True)
        _verify(key, value, statement(subject, decision, preview))
    # A `sent_at` in the year 1 or 9999 can overflow when it is converted to UTC.
    except (InvalidSignature, ValueError, OverflowError):
        return "altered"
    return None


@lru_cache(maxsize=32)
def _verify(key: bytes, value: bytes, signed: bytes) -> None:
    """An archived vote is checked against what was shown and against what ran, which are mostly the same."""
    Ed25519PublicKey.from_public_bytes(key).verify(value, signed)


def _text(raw: bytes) -> str:
    return base64.b64encode(raw).decode()
