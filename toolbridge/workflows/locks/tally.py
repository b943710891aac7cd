"""The arithmetic of a quota. Every rounding is towards less room, so that a cap is never passed."""

from bisect import insort
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import groupby

from toolbridge.records.quotas import QuotaAnswer, QuotaChange, QuotaUse, Reservation, Tally, Use, Used

MOST_RESERVED = 3_000  # the tally must fit a payload at continue-as-new
_KEPT_APART, _SLICES = 200, 200
_CHECK_EVERY, _CHECKED_AT_ONCE = timedelta(seconds=10), 50
_PROVISIONAL_FOR = timedelta(seconds=2)


def apply(tally: Tally, change: QuotaChange, now: datetime) -> QuotaAnswer:
    hold = change.hold
    if change.action == "reserve":
        tally.caps = hold.caps
    slide(tally, now)
    if change.action == "reserve":
        return (_reserve_turn if change.lapses_after else _reserve_call)(tally, change, now)
    if change.action == "give_back":
        _give_back(tally, change)
        return QuotaAnswer()
    held = tally.reserved.get(hold.id)
    is_own = held is not None and _call_of(held.change) == _call_of(change)
    if is_own:
        del tally.reserved[hold.id]
    if change.action == "landed":
        counted = [used for used in tally.used if used.id == hold.id]
        for used in counted:
            used.presumed = None
        counts = not counted
    else:
        landed = held and any(used.id == hold.id and used.at >= held.at for used in tally.used)
        counts = is_own and change.action != "release" and not landed
    if counts:
        presumed = change.action == "presume" or None
        _count(tally, Used(id=hold.id, at=hold.committed_at or now, amount=hold.amount, presumed=presumed))
    return QuotaAnswer()


def _call_of(change: QuotaChange) -> object:
    return change.holder and (change.holder.first_run_id, change.holder.call_id)


def slide(tally: Tally, now: datetime) -> None:
    """Drop what has left the window. A turn whose worker never settled it may have been billed."""
    for id, held in list(tally.reserved.items()):
        if (patience := held.change.lapses_after) and held.at + patience <= now:
            del tally.reserved[id]
            _count(tally, Used(id=id, at=held.at + patience, amount=held.change.hold.amount))
    since = now - tally.caps.window
    tally.used = [used for used in tally.used if used.at > since]
    tally.given_back = {id: at for id, at in tally.given_back.items() if at > since}


def _count(tally: Tally, used: Used) -> None:
    """Older entries are merged by slices of the window, and leave it with the latest of their slice."""
    insort(tally.used, used, key=lambda each: each.at)
    if len(tally.used) > 2 * _KEPT_APART + _SLICES:
        width = tally.caps.window.total_seconds() / _SLICES
        slices = groupby(tally.used[:-_KEPT_APART], lambda each: each.at.timestamp() // width)
        merged = [
            Used(
                at=part[-1].at,
                count=sum(u.count for u in part),
                amount=sum((u.amount for u in part), Decimal(0)),
            )
            for part in (list(entries) for _, entries in slices)
        ]
        tally.used = merged + tally.used[-_KEPT_APART:]


def _give_back(tally: Tally, change: QuotaChange) -> None:
    hold = change.hold
    if hold.id in tally.given_back:
        return
    at = hold.committed_at
    merged = (
        u for u in tally.used if u.id is None and at and u.at - tally.caps.window / _SLICES <= at <= u.at
    )
    entry = next((used for used in reversed(tally.used) if used.id == hold.id), None) or next(merged, None)
    if entry and entry.count and entry.amount >= hold.amount:
        entry.count, entry.amount = entry.count - 1, entry.amount - hold.amount
        tally.given_back[hold.id] = entry.at


def _use(used: list[Used], reserved: list[Reservation]) -> Use:
    amounts = [*(entry.amount for entry in used), *(held.change.hold.amount for held in reserved)]
    return Use(count=sum(entry.count for entry in used) + len(reserved), total=sum(amounts, Decimal(0)))


def _with(use: Use, amount: Decimal) -> Use:
    return Use(count=use.count + 1, total=use.total + amount)


def _reserve_call(tally: Tally, change: QuotaChange, now: datetime) -> QuotaAnswer:
    hold, own = change.hold, tally.reserved.get(change.hold.id)
    used = [entry for entry in tally.used if not (entry.id == hold.id and entry.presumed)]
    others = [held for held in tally.reserved.values() if held is not own]
    before = _use(used, others)
    # Room that a call has is its own, though others have since been allowed past the limit.
    had_room = (
        own
        and not own.exceeds
        and own.change.hold.caps == hold.caps
        and hold.amount <= own.change.hold.amount
    )
    fits = bool(had_room) or _with(before, hold.amount).fits(hold.caps)
    if not fits and (unchecked := _take_unchecked(others, now)):
        return QuotaAnswer(status="wait", unchecked=unchecked)
    firm = [held for held in others if not (held.change.provisional and now < held.at + _PROVISIONAL_FOR)]
    if not fits and _with(_use(used, firm), hold.amount).fits(hold.caps):
        return QuotaAnswer(status="wait")
    if not (fits or change.may_exceed) or len(others) >= MOST_RESERVED:
        return QuotaAnswer(status="refused", room_at=_room_at(used, before, change, now))
    tally.used, tally.reserved[hold.id] = used, Reservation(change=change, at=now, exceeds=not fits)
    return QuotaAnswer(status="granted" if fits else "exceeded", before=before)


def _take_unchecked(reserved: list[Reservation], now: datetime) -> list[QuotaChange]:
    due = [held for held in reserved if not held.checked_at or held.checked_at + _CHECK_EVERY <= now]
    for held in due[:_CHECKED_AT_ONCE]:
        held.checked_at = now
    return [held.change for held in due[:_CHECKED_AT_ONCE]]


def _room_at(used: list[Used], before: Use, change: QuotaChange, now: datetime) -> datetime | None:
    """If all that is reserved goes through now."""
    hold, left = change.hold, _with(before, change.hold.amount)
    for entry in used:
        left = Use(count=left.count - entry.count, total=left.total - entry.amount)
        if left.fits(hold.caps):
            return entry.at + hold.caps.window
    return now + hold.caps.window if _with(Use(), hold.amount).fits(hold.caps) else None


def _reserve_turn(tally: Tally, change: QuotaChange, now: datetime) -> QuotaAnswer:
    """An estimate is high, so it makes a turn wait and never refuses it. The last turns go one at a time."""
    hold, cap = change.hold, change.hold.caps.total or Decimal(0)
    others = [held for id, held in tally.reserved.items() if id != hold.id]
    if _use(tally.used, []).total >= cap:
        return QuotaAnswer(status="refused")
    if others and (_use(tally.used, others).total + hold.amount > cap or len(others) >= MOST_RESERVED):
        return QuotaAnswer(status="wait")
    tally.reserved[hold.id] = Reservation(change=change, at=now)
    return QuotaAnswer()


def use_of(tally: Tally) -> QuotaUse:
    used, reserved = _use(tally.used, []), _use([], list(tally.reserved.values()))
    return QuotaUse(**dict(tally.quota), **dict(tally.caps), used=used, reserved=reserved)
