"""Values as a person reads them. These are the templates' filters."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import quote

from markupsafe import Markup, escape

from toolbridge.presentation.values import utc
from toolbridge.records.text import compact_json, visible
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


def with_copied(text: str, copied: Mapping[str, list[str]] | None) -> Markup:
    """An untrusted passage, in which the values that a call has taken from it stand out."""
    values = {value.removesuffix("…") for found in (copied or {}).values() for value in found}
    pattern = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    parts = re.split(f"({pattern})", text, flags=re.IGNORECASE) if pattern else [text]
    marked = Markup('<strong class="copied">{}</strong>')
    return Markup().join(marked.format(prose(part)) if n % 2 else prose(part) for n, part in enumerate(parts))


def short_and_long(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The first values that fit two lines of a phone, and the others."""
    short, room = {}, 80
    for name, value in values.items():
        if (size := len(name) + len(compact_json(value)) + 4) <= room:
            short[name], room = value, room - size
    return short, {name: value for name, value in values.items() if name not in short}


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


def moment(at: datetime, show: str = "minute") -> Markup:
    """In UTC, until the page's script puts it in the reader's time zone."""
    return Markup('<time datetime="{}" data-show="{}">{}</time>').format(
        at.isoformat(timespec="seconds"), show, utc(at, seconds=show == "second")
    )


def places_for(amounts: Iterable[Decimal]) -> int:
    """Figures that are read together have the same decimals: cents, unless all are under a dollar."""
    return 4 if 0 < max(amounts, default=0) < 1 else 2


def money(amount: Decimal, places: int | None = None) -> str:
    """A turn can cost a fraction of a cent, which must not read as nothing."""
    places = places or places_for([amount])
    least = Decimal(1).scaleb(-places)
    return f"<${least}" if 0 < amount < least else f"${amount:,.{places}f}"


def cost(spend: Spend, places: int | None = None) -> str:
    if not spend.unpriced_turns:
        return f"At least {money(spend.priced, places)}" if spend.short else money(spend.priced, places)
    return f"{money(spend.priced, places)} + unpriced" if spend.priced else "Unpriced"


def tokens(usage: Usage) -> str:
    """Each kind apart, since each has its own price."""
    cache = {"read from cache": usage.cached_tokens, "written to cache": usage.cache_write_tokens}
    cached = "".join(f", {count:,} {how}" for how, count in cache.items() if count)
    return f"{usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out"


def segment(id: str) -> str:
    """What follows `/runs/` in a link. A browser reads `..` as a step up, however it is escaped."""
    return f"?id={id}" if id in (".", "..") else quote(id, safe="")
