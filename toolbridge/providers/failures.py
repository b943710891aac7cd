"""Deciding what a vendor's error means for the run."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from toolbridge.records.limits import NOTE_CHARS
from toolbridge.records.text import clip, well_formed

from .base import ModelError

_OVERFLOW = re.compile(
    "context_length_exceeded|maximum context length|prompt is too long|input token count"
    "|number of tokens allowed|exceed_context_size_error|request_too_large"
)
_OUT_OF_CREDIT = re.compile(r'insufficient_quota|spend_limit|billing_hard_limit|"quotaId": "[^"]*PerDay')
# An error inside a 200 response has no status of its own, only a type or a code.
_FINAL_NAMES = re.compile(
    "invalid_|authentication_error|permission_error|not_found|billing_error|data_residency_mismatch"
)
_RETRY_DELAY = re.compile(r'"retryDelay": "([\d.]+)s"')
_MASKED_KEY = re.compile(r"(?<![\w-])[\w-]*\*{3,}[\w-]*")
_LONGEST_WAIT = timedelta(days=1)


class VendorError(Exception):
    """An error as the vendor sent it, which may quote the key."""

    def __init__(self, body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        super().__init__()
        body = body[0] if isinstance(body, list) and body else body
        body = body.get("error") or body if isinstance(body, dict) else body
        self.error: dict[str, Any] = body if isinstance(body, dict) else {"message": body}
        self.status = status
        self.headers = headers or {}

    def classified(self) -> ModelError:
        try:
            evidence = json.dumps(self.error)
        except RecursionError:
            self.error, evidence = {}, ""
        code = self.error.get("code")
        status = code if self.status == 200 and isinstance(code, int) else self.status
        name = code if isinstance(code, str) else self.error.get("type")
        heading = "error in the reply" if self.status == 200 else f"HTTP {self.status}"
        label = f"{heading} ({name})" if isinstance(name, str) else heading
        message = self.error.get("message")
        return ModelError(
            f"{label}: {message if isinstance(message, str) else evidence}",
            self._kind(status, evidence),
            retry_after=self._retry_after(evidence),
            billed=self.status == 200 or code == "tool_use_failed",
        )

    def _kind(self, status: int, evidence: str) -> Literal["transient", "final", "overflow"]:
        if status == 413 or (status != 429 and _OVERFLOW.search(evidence)):
            return "overflow"
        if _OUT_OF_CREDIT.search(evidence):
            return "final"
        if self.error.get("code") == "tool_use_failed":  # the model's slip, which it may not repeat
            return "transient"
        if (advice := self.headers.get("x-should-retry")) in ("true", "false"):
            return "transient" if advice == "true" else "final"
        if not 300 <= status < 600:
            names = (self.error.get("type"), self.error.get("code"))
            final = any(isinstance(name, str) and _FINAL_NAMES.search(name) for name in names)
            return "final" if final else "transient"
        return "transient" if status in (408, 409, 429) or status >= 500 else "final"

    def _retry_after(self, evidence: str) -> timedelta | None:
        in_body = _RETRY_DELAY.search(evidence)
        after = self.headers.get("retry-after", "")
        hints = (
            (self.headers.get("retry-after-ms", ""), 1000),
            (after, 1),
            (in_body[1] if in_body else "", 1),
        )
        for hint, per_second in hints:
            with suppress(ValueError, OverflowError):
                return _bounded(timedelta(seconds=float(hint) / per_second))
        with suppress(ValueError, TypeError, OverflowError):
            return _bounded(parsedate_to_datetime(after) - datetime.now(UTC))
        return None


def _bounded(wait: timedelta) -> timedelta:
    return min(max(wait, timedelta(0)), _LONGEST_WAIT)


def fit_for_history(message: str, key: str) -> str:
    """Remove the key, whole or partly masked, before clipping can split it."""
    if len(key) > 3:  # anything shorter is a placeholder, and part of ordinary words
        message = message.replace(key, "[key]")
    return clip(_MASKED_KEY.sub("[key]", well_formed(message[: 2 * NOTE_CHARS])), NOTE_CHARS)
