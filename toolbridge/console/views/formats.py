"""Values as a person reads them. These are the templates' filters."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import quote

from markupsafe import Markup, escape

from toolbridge.records.text import visible
from toolbridge.records.usage import Spend, Usage

_NOT_PLAIN = re.compile(r"[^ -~\n\t]")
# Ordinary in what people write: line ends, hard spaces, and the joiners of emoji and of Persian.
_USUAL_IN_PROSE = "\r\u00a0\u202f\u200c\u200d\ufe0f"


def exact(text: str, allowed: str = "") -> Markup:
    """Escaped, with a mark in place of each character that is invisible or changes direction."""

    def marked(match: re.Match[str]) -> str:
        char = match[0]
        if char in allowed or visible(char) == char:
            return char
        return f'<mark title="An invisible character">U+{ord(char):04X}</mark>'

    return Markup(_NOT_PLAIN.sub(marked, escape(text)))


def prose(text: str) -> Markup:
    return exact(text, _USUAL_IN_PROSE)


def span(time: timedelta) -> str:
    seconds = max(time.total_seconds(), 0)
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{int(seconds)} s"
    hours, minutes = divmod(int(seconds // 60), 60)
    if hours >= 48:
        return f"{hours // 24} days"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def remaining(until: datetime) -> timedelta:
    return until - datetime.now(UTC)


def moment(at: datetime, show: str = "day") -> Markup:
    """In UTC, until the page's script puts it in the reader's time zone."""
    return Markup('<time datetime="{}" data-show="{}">{:%Y-%m-%d %H:%M} UTC</time>').format(
        at.isoformat(timespec="seconds"), show, at
    )


def money(amount: Decimal) -> str:
    """A turn can cost a fraction of a cent, which must not read as nothing."""
    if 0 < amount < Decimal("0.0001"):
        return "<$0.0001"
    return f"${amount:,.4f}" if 0 < amount < 1 and amount != round(amount, 2) else f"${amount:,.2f}"


def cost(spend: Spend) -> str:
    if not spend.unpriced_turns:
        return f"At least {money(spend.priced)}" if spend.short else money(spend.priced)
    return f"{money(spend.priced)} + unpriced" if spend.priced else "Unpriced"


def tokens(usage: Usage) -> str:
    """Each kind apart, since each has its own price."""
    cache = {"read from cache": usage.cached_tokens, "written to cache": usage.cache_write_tokens}
    cached = "".join(f", {count:,} {how}" for how, count in cache.items() if count)
    return f"{usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out"


def segment(id: str) -> str:
    """What follows `/runs/` in a link. A browser reads `..` as a step up, however it is escaped."""
    return f"?id={id}" if id in (".", "..") else quote(id, safe="")
