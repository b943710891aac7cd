"""Limits, budgets and pauses in words."""

from datetime import timedelta
from decimal import Decimal

from toolbridge.records.pauses import Pause
from toolbridge.records.quotas import Excess, QuotaUse
from toolbridge.records.usage import dollars

from .values import counted, utc


def _number(value: Decimal) -> str:
    return f"{value.normalize():,f}"


def window_text(window: timedelta) -> str:
    units = {"day": timedelta(days=1), "hour": timedelta(hours=1), "minute": timedelta(minutes=1)}
    whole = (counted(window // length, unit) for unit, length in units.items() if not window % length)
    return next(whole, f"{window.total_seconds():g} seconds")


def excess_text(excess: Excess) -> str:
    caps, count, total = excess.caps, excess.before.count + 1, excess.before.total + excess.amount
    parts = []
    if caps.count is not None and count > caps.count:
        parts.append(f"it would be call {count:,} of {caps.count:,}")
    if caps.total is not None and total > caps.total:
        over = _number(total - caps.total)
        parts.append(f"it would make {_number(total)}, which is {over} more than {_number(caps.total)}")
    about = f"the limit {excess.limit} ({window_text(caps.window)})"
    return f"Past {about}: {', and '.join(parts)}." if parts else f"With these values it is within {about}."


def use_text(use: QuotaUse) -> str:
    if use.kind == "budget":
        return f"{dollars(use.used.total)} of {dollars(use.total)} in {window_text(use.window)}"
    parts = [f"{use.used.count:,} of {counted(use.count, 'call')}"] if use.count is not None else []
    parts += [f"{_number(use.used.total)} of {_number(use.total)}"] if use.total is not None else []
    reserved = f"; {counted(use.reserved.count, 'call')} reserved" if use.reserved.count else ""
    return f"{', '.join(parts)} in {window_text(use.window)}{reserved}"


def share_used(use: QuotaUse) -> float:
    """Of whichever cap is nearer, with what calls have reserved."""
    held = use.reserved if use.kind == "limit" else type(use.reserved)()
    shares = [(use.used.count + held.count) / use.count] if use.count else []
    shares += [float((use.used.total + held.total) / use.total)] if use.total else []
    return max(shares, default=1)


def pause_target(pause: Pause) -> str:
    parts = [f"the tool {pause.tool}"] if pause.tool else []
    parts += [f"the agent {pause.agent}"] if pause.agent else []
    return (" in ".join(parts) or "every effect") + (f" for {pause.tenant}" if pause.tenant else "")


def pause_text(pause: Pause) -> str:
    return f"{pause.by} paused {pause_target(pause)} on {utc(pause.at)}: {pause.reason}"
