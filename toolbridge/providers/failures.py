"""Deciding what a vendor's error means for the run."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any, Literal

from toolbridge.records.limits import NOTE_CHARS
from toolbridge.records.text import clip, well_formed

from .base import ModelError


def _any_of(*patterns: str) -> re.Pattern[str]:
    """Ignores case, and takes an underscore for a space, so that a pattern finds a code or a sentence."""
    return re.compile("|".join(patterns).replace(" ", "[ _]"), re.IGNORECASE)


_CONTEXT = "(context (length|window|size|limit)|(maximum|max|available|model.s) context|max (seq|model) len)"
_OVERFLOW = _any_of(
    f"(exceed|overflow|(longer|larger|greater|more) than|too (long|large)|not fit).{{0,80}}{_CONTEXT}",
    f"{_CONTEXT}.{{0,80}}(exceed|overflow|reached|too (small|short)|is (only )?\\d)",
    "(prompt|input|messages|conversation|request)( length| tokens)? (is |are )?too (long|large)",
    "(prompt|input)( length| tokens?)?.{0,40}exceeds?.{0,40}(max|limit)",
    "too many (input |prompt |total text )?(tokens|bytes)|(exceeded|exceeds).{0,20}token limit",
    "maximum (context|prompt) length|reduce the length of the (messages|prompt|input)",
    "input token count|number of tokens allowed|tokens \\+ .max new tokens. must be",
    "range of input length|(payload|request|entity|body|image) (size )?(is )?(too (large|big)|exceeds)",
)
_RATE_LIMIT = _any_of(
    "rate.?limit|throttl|too many requests|please wait|resource exhausted|\\b[io]?tp[md]\\b",
    "(tokens|requests).per.(sec|min|hour|day)",
)
_OUT_OF_CREDIT = _any_of(
    "insufficient (quota|balance|credit|funds)|spend(ing)? limit|billing hard limit|exceeded_current_quota",
    "(used all|out of|no|not enough)( \\w+){0,2} credits?\\b|credits?( \\w+){0,2} (depleted|exhausted)",
    "credit balance|budget (has been )?exceeded|please recharge",
    '"quotaId": "[^"]*PerDay',
)
_TRANSIENT_CODES = _any_of(
    "^(request |gateway |upstream |stream )?timeout|rate.?limit|overloaded|(server|internal) error",
    "(service|temporarily) unavailable|server (is )?busy|slow down|capacity exceeded",
)
# An error inside a 200 response has no status of its own, only a type or a code.
_FINAL_NAMES = _any_of(
    "invalid |authentication error|permission error|not found|billing error|data residency mismatch",
    "validationException|accessDenied|bad.?request",
)
# A gateway passes another server's status on in words, inside a 200 stream or under a 5xx of its own.
_RELAYED_STATUS = _any_of(
    "(?:^|\\b(?:status(?: code)?|error(?: code)?|http(?: error)?|code|returned|upstream)\\W{1,4})"
    "([45]\\d\\d)(?=$|[:,)}\\]\"']|\\.(?!\\d)| (?!\\d|ms|sec|token|byte|char|request))"
)
# What a server will never take, although some say so with a status that would otherwise mean an outage.
_BAD_INPUT = _any_of(
    "(image|vision|multimodal).{0,80}(not |un)support|not support.{0,80}(image|vision)",
    "(failed|unable) to (load|decode|process|parse) (the |input )?(image|pdf)|cannot identify image",
    "content (filter|policy|management policy)|ContentPolicyViolation|data inspection failed",
    "inappropriate content|content exists risk",
)
_BAD_SETUP = _any_of("api.?key|model not found|authentication error|deployment.?not.?found")
_RETRY_DELAY = re.compile(r'"retryDelay": "([\d.]+)s"')
# A key that the vendor has partly masked, or a JSON Web Token such as Entra's.
_KEY_LIKE = re.compile(r"(?<![\w-])([\w-]*\*{3,}[\w-]*|eyJ[\w-]+\.[\w.-]+)")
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

    @property
    def message(self) -> str:
        message = self.error.get("message")
        return message if isinstance(message, str) else self._evidence

    @cached_property
    def _evidence(self) -> str:
        try:
            return json.dumps(self.error)
        except RecursionError:
            return ""

    def classified(self) -> ModelError:
        code, status = self.error.get("code"), self._original_status()
        name = code if isinstance(code, str) else self.error.get("type")
        heading = "error in the reply" if self.status == 200 else f"HTTP {self.status}"
        label = f"{heading} ({name})" if isinstance(name, str) else heading
        slipped = code == "tool_use_failed"  # the model's slip, which it may not repeat
        limited = not slipped and (status == 429 or bool(_RATE_LIMIT.search(self._evidence)))
        kind = "transient" if slipped else self._kind(status, limited)
        retry_after = self._retry_after(self._evidence)
        return ModelError(
            f"{label}: {self.message}",
            kind,
            retry_after=retry_after,
            throttled=kind == "transient" and (status == 429 or bool(retry_after)),
            persistent=slipped or status == 413,
            rejected=kind == "final" and not self._blames_the_account(status),
            vague=kind == "transient" and status in (200, 500) and not (slipped or limited or retry_after),
            billed=slipped or self.status == 200,
        )

    def _original_status(self) -> int:
        """The status that the model's own server gave, if a stream or a gateway hides it."""
        if self.status not in (200, 500, 502):
            return self.status
        for field in ("code", "status", "status_code"):
            given = str(self.error.get(field))
            if re.fullmatch(r"[45]\d\d", given) and given not in ("500", "502"):
                return int(given)
        if relayed := _RELAYED_STATUS.search(self.message):
            status = int(relayed[1])
            # Under a 5xx, a 401 or a 404 can come from one of a gateway's many servers.
            if self.status == 200 or status in (400, 413, 415, 422):
                return status
        return 500 if str(self.error.get("code")) in ("500", "502") else self.status

    def _blames_the_account(self, status: int) -> bool:
        """No other conversation would be taken either. A filter or a firewall can answer 403 to one."""
        return status in (401, 402, 404, 405, 429) or any(
            words.search(self._evidence) for words in (_OUT_OF_CREDIT, _BAD_SETUP)
        )

    def _kind(self, status: int, limited: bool) -> Literal["transient", "final", "overflow"]:
        if _OUT_OF_CREDIT.search(self._evidence):
            return "final"
        if not limited and (status == 413 or _OVERFLOW.search(self._evidence)):
            return "overflow"
        if not limited and status in (200, 400, 500) and _BAD_INPUT.search(self._evidence):
            return "final"
        if (advice := self.headers.get("x-should-retry")) in ("true", "false"):
            return "transient" if advice == "true" else "final"
        code, kind = (str(self.error.get(field)) for field in ("code", "type"))
        if _TRANSIENT_CODES.search(code):  # some servers give every error the same type and status
            return "transient"
        if not 300 <= status < 600:
            return "final" if _FINAL_NAMES.search(f"{kind}/{code}") else "transient"
        return "transient" if status in (408, 409, 413, 429) or status >= 500 else "final"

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


def json_or_text(body: bytes) -> Any:
    """An error's body, which a proxy in front of the vendor may have written."""
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return body.decode(errors="replace").strip()


def client_failure(error: Exception) -> ModelError:
    """An SDK failed by itself, most often because it could not get a cloud's credentials."""
    problem = f"the client failed ({type(error).__name__}: {error})"
    return ModelError(problem, "transient", persistent=True)


def fit_for_history(message: str, secrets: Iterable[str]) -> str:
    """Remove keys, whole or partly masked, before clipping can split one."""
    tokens = {secret.removeprefix("Bearer ").removeprefix("Basic ") for secret in secrets}
    for token in sorted(tokens, key=len, reverse=True):
        if len(token) > 3:  # anything shorter is a placeholder, and part of ordinary words
            message = message.replace(token, "[key]").replace(json.dumps(token)[1:-1], "[key]")
    return clip(_KEY_LIKE.sub("[key]", well_formed(message[: 2 * NOTE_CHARS])), NOTE_CHARS)
