"""Limits and budgets, which are both quotas: so much in a sliding window, held by a lock of its own."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

from pydantic import Field

from .base import Record, digest


class Quota(Record):
    """Names one counter. Its caps are no part of that, so a deploy that changes them keeps what was used."""

    kind: Literal["limit", "budget"]
    name: str
    tenant: str | None = None
    shared: bool = False
    """It counts across tenants."""
    per: str | None = None
    """What `per` gave."""

    @property
    def id(self) -> str:
        return digest(self.kind, self.name, self.tenant, self.shared, self.per)[:32]


class Caps(Record):
    window: timedelta
    count: int | None = None
    total: Decimal | None = None


class Use(Record):
    count: int = 0
    total: Decimal = Decimal(0)

    def fits(self, caps: Caps) -> bool:
        return (caps.count is None or self.count <= caps.count) and (
            caps.total is None or self.total <= caps.total
        )


class Excess(Record):
    """How far past a limit a call would go."""

    limit: str
    caps: Caps
    before: Use
    """What other calls had used or reserved."""
    amount: Decimal


class Holder(Record):
    """A call that has reserved room."""

    workflow_id: str
    run_id: str
    first_run_id: str
    call_id: str


Standing = Literal["open", "clear", "acted"]
"""What has become of a holder: it is still open, it surely did nothing, or it may have had its effect."""


class Hold(Record):
    """Room that a call or a turn has reserved."""

    quota: Quota
    caps: Caps
    id: str
    """That of the call's key, if it has one, so that whoever inherits its attempt inherits its room."""
    amount: Decimal
    excess: Excess | None = None
    """Set if it took more room than there was, which people must allow."""
    committed_at: datetime | None = None


class QuotaChange(Record):
    """Making a change twice is the same as making it once."""

    action: Literal["reserve", "commit", "landed", "presume", "release", "give_back"]
    """`landed` counts an effect that may have been counted already, or have lost its reservation.
    `presume` counts one that may have happened, until another call reserves under the same ID.
    `give_back` takes out one that was undone.
    """
    hold: Hold
    holder: Holder | None = None
    may_exceed: bool = False
    provisional: bool = False
    """Its call has further limits to reserve, and gives this back at once if one has no room."""
    lapses_after: timedelta | None = None
    """For a turn: by then its worker has settled it, or has died."""


class QuotaChanges(Record):
    changes: list[QuotaChange]


class Reservation(Record):
    change: QuotaChange
    at: datetime
    exceeds: bool = False
    checked_at: datetime | None = None


class QuotaAnswer(Record):
    status: Literal["granted", "exceeded", "refused", "wait"] = "granted"
    """`wait`: what stands in the way is about to be settled."""
    before: Use = Use()
    room_at: datetime | None = None
    """When a refused call would fit. `None` if it never will."""
    unchecked: list[QuotaChange] = Field(default_factory=list)
    """Reservations whose holders may be gone. The asker looks, since only it is in a hurry."""


class QuotaAnswers(Record):
    answers: list[QuotaAnswer]


class Used(Record):
    id: str | None = None
    """`None` for several that have been merged."""
    at: datetime
    count: int = 1
    amount: Decimal
    presumed: bool | None = None


class Tally(Record):
    """All that a quota's lock knows."""

    quota: Quota
    caps: Caps
    reserved: dict[str, Reservation] = Field(default_factory=dict)
    used: list[Used] = Field(default_factory=list)
    """The oldest first."""
    given_back: dict[str, datetime] = Field(default_factory=dict)


class QuotaUse(Quota, Caps):
    """A limit or a budget as `client.limits()` lists it."""

    used: Use
    reserved: Use
    """By calls that wait or are in doubt, and by turns under way."""
