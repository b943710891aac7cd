"""What a turn cost: from the user's price file, else from the data bundled with genai-prices."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from toolbridge.records.usage import Usage

from .bundled import bundled_cost, is_bundled
from .price_file import read_price_file
from .rates import Price

__all__ = ["Prices"]

# A cloud's price depends on region and contract, so only a row that names the cloud gives one.
_PLATFORMS = ("azure", "bedrock", "vertex")


class Prices:
    def __init__(self, rows: Mapping[str, Price | None] | None = None) -> None:
        self._rows = rows or {}

    @classmethod
    def load(cls, path: Path | None = None) -> "Prices":
        """Read a price file, by default `./prices.json` if there is one. Raises `ValueError`."""
        if path is None:
            path = Path("prices.json")
            if not path.exists():
                return cls()
        return cls(read_price_file(path))

    def covers(self, vendor: str, model_id: str) -> bool:
        """Whether the model has a price."""
        row = self._row_name(vendor, model_id)
        return self._rows[row] is not None if row else is_bundled(vendor, model_id)

    def cost(
        self, vendor: str, model_id: str, usage: Usage, at: datetime, hour_cache_write_tokens: int = 0
    ) -> Decimal | None:
        """The cost of one request in US dollars, or `None` if the model has no price."""
        if at.utcoffset() is None:
            raise ValueError("The time of a request needs a time zone.")
        if not 0 <= hour_cache_write_tokens <= usage.cache_write_tokens:
            raise ValueError("hour_cache_write_tokens must be a part of usage.cache_write_tokens.")
        at = at.astimezone(UTC)
        row = self._row_name(vendor, model_id)
        if not row:
            return bundled_cost(vendor, model_id, usage, at, hour_cache_write_tokens)
        price = self._rows[row]
        return price.rates(usage, at.date()).cost(usage, hour_cache_write_tokens) if price else None

    def _row_name(self, vendor: str, model_id: str) -> str | None:
        names = [f"{vendor}:{model_id}".lower()]
        if vendor not in _PLATFORMS:
            names.append(model_id.lower())
        return next((name for name in names if name in self._rows), None)
