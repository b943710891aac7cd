"""Prices from the data that ships inside genai-prices, which is loaded only when a model needs it."""

import re
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from toolbridge.records.usage import Usage

from .rates import HOUR_WRITE_FACTOR, WRITE_FACTOR, prompt_tokens

if TYPE_CHECKING:
    from genai_prices.types import MatchLogic, ModelInfo

# A `chat` server could be anyone's, so the name of its model says nothing about the price.
_SELLERS = ("openai", "anthropic", "google", "deepseek")
_RELEASE = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|latest)$")


def is_bundled(vendor: str, model_id: str) -> bool:
    return _find(vendor, model_id) is not None


def bundled_cost(
    vendor: str, model_id: str, usage: Usage, at: datetime, hour_cache_write_tokens: int
) -> Decimal | None:
    model = _find(vendor, model_id)
    if model is None:
        return None
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=prompt_tokens(usage),
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=hour_cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    prices = model.get_prices(at)
    cost = prices.calc_price(counts)
    if not usage.cache_write_tokens or prices.cache_write_mtok is not None:
        return cost["total_price"]
    # With no rate for writes, the library has priced them as plain input.
    plain = prices.calc_price(genai_prices.Usage(input_tokens=prompt_tokens(usage)))["input_price"]
    brief_writes = usage.cache_write_tokens - hour_cache_write_tokens
    premium = brief_writes * (WRITE_FACTOR - 1) + hour_cache_write_tokens * (HOUR_WRITE_FACTOR - 1)
    return cost["total_price"] + premium * plain / prompt_tokens(usage)


@lru_cache(maxsize=1024)
def _find(vendor: str, model_id: str) -> "ModelInfo | None":
    if vendor not in _SELLERS:
        return None
    from genai_prices.data import providers

    name = model_id.lower().removeprefix("models/")
    model = next(provider for provider in providers if provider.id == vendor).find_model(name)
    if model is None:
        return None
    # The library also matches by prefix and substring, which would price a new model as an old one.
    names = {name, _RELEASE.sub("", name)}
    if model.id not in names and not _spells_out(model.match, names):
        return None
    periods = [period.prices for period in model.prices] if isinstance(model.prices, list) else [model.prices]
    return model if all(p.input_mtok is not None and p.output_mtok is not None for p in periods) else None


def _spells_out(clause: "MatchLogic", names: set[str]) -> bool:
    from genai_prices import types

    match clause:
        case types.ClauseOr(clauses):
            return any(_spells_out(each, names) for each in clauses)
        case types.ClauseEquals(text) | types.ClauseStartsWith(text) | types.ClauseContains(text):
            return text.lower() in names
        case types.ClauseRegex(pattern):
            return any(re.fullmatch(pattern, name) for name in names)
    return False
