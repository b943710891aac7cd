"""The one account of what a call did: its attempts, and the verdict that follows from them.

Every piece of evidence changes the state of an attempt, and nothing else says whether an effect happened.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Literal

from toolbridge.records import limits
from toolbridge.records.base import Arguments, Record
from toolbridge.records.callbacks import Completion, Wait
from toolbridge.records.calls import Policy
from toolbridge.records.keys import Intent, KeyOwner
from toolbridge.records.tasks import Report
from toolbridge.records.text import clip

KEY_LIFETIME = timedelta(hours=23)  # payment APIs forget an idempotency key after 24
RESET_WARNING = "The run was reset, so this call may have run before."
RESET_CAUTION = "It may have happened all the same, before this run was reset. Do not say that it did not."


class AttemptState(Record):
    """One try at a call's effect."""

    origin: Literal["own", "reset", "other_run"] = "own"
    """`reset` stands for whatever the part of this run that a reset undid may have done."""
    number: int | None = None
    """Its `ctx.attempt`."""
    args: Arguments | None = None
    """What it ran with. `None` only for another run's attempt under a lock of format 2."""
    state: Literal["open", "happened", "not_happened", "unknown"] = "open"
    started_at: datetime
    after_reset: datetime | None = None
    """The run's latest reset before it began."""

    report: Report | None = None
    """What it gave, as the model may read it."""
    unguarded: str | None = None
    """A callback's or a person's text, until the guard has made it the report."""

    cause: str = ""
    """Why its outcome is unknown."""
    lost_at: datetime | None = None
    may_land_until: datetime | None = None
    repeatable_until: datetime | None = None
    """Until then, the system downstream takes another attempt for a repeat of this one."""

    waits: bool = False
    """It began, or may have, and then a callback will tell its outcome."""
    wait: Wait | None = None
    completed_by: str | None = None
    """Who sent the first completion about it, which stands."""
    early_completion: Completion | None = None
    """That completion, until the tool has returned."""

    owner: KeyOwner | None = None
    intent: Intent | None = None
    """With `owner`, what the key's lock knew of an attempt that this call did not make."""
    counts: bool = True
    """Against the tool's `attempts`."""

    def lose(self, policy: Policy, now: datetime, cause: str, *, may_be_running: bool) -> None:
        """From now on it may have happened."""
        self.state, self.cause, self.lost_at = "unknown", clip(cause, limits.NOTE_CHARS), now
        self.waits |= bool(policy.waits)
        timeout = max(policy.timeout, self.intent.timeout) if self.intent else policy.timeout
        if slack := (timeout if may_be_running else timedelta(0)) + (policy.settle or timedelta(0)):
            self.may_land_until = now + slack


class Resolution(Record):
    """What was taken to be the outcome of a lost attempt, which later evidence may contradict."""

    happened: bool
    words: str
    waited: bool | None = None
    """The call waited for a callback, which may yet come."""


class Verdict(Enum):
    CLEAR = auto()
    """Nothing has happened. The call may run, and may be reported as failed."""
    REPEATABLE = auto()
    """It may have happened, so it may not be reported as failed. Running it again is harmless."""
    IN_DOUBT = auto()
    """It may have happened. It may neither run nor be reported as failed."""
    UNDER_WAY = auto()
    HAPPENED = auto()


def verdict(attempts: Iterable[AttemptState], now: datetime) -> Verdict:
    unsettled = [attempt for attempt in attempts if attempt.state != "not_happened"]
    states = {attempt.state for attempt in unsettled}
    if "happened" in states:
        return Verdict.HAPPENED
    if "open" in states:
        return Verdict.UNDER_WAY
    if not unsettled:
        return Verdict.CLEAR
    repeatable = all(attempt.repeatable_until and now < attempt.repeatable_until for attempt in unsettled)
    return Verdict.REPEATABLE if repeatable else Verdict.IN_DOUBT
