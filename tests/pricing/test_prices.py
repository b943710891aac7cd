"""What a turn costs."""

import json
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from itertools import product
from pathlib import Path

import pytest

from toolbridge.pricing.cost import Prices
from toolbridge.records.usage import Usage

ROOT_FILE = Path(__file__).parents[2] / "prices.json"
NOVEMBER = datetime(2026, 11, 30, 23, 59, 59, tzinfo=UTC)
DECEMBER = datetime(2026, 12, 1, tzinfo=UTC)
MILLIONS = Usage(input_tokens=1_000_000, output_tokens=1_000_000)
ROWS = {
    "gpt-6.1-sol": {"input": 2.00, "cached_input": 0.10, "output": 10.00},
    "gemini-4-argon": {
        "input": 2.00,
        "output": 10.00,
        "from": "2026-12-01",
        "then": {"input": 4.00, "output": 20.00},
    },
    "deepseek-flash": None,
}


@pytest.fixture
def load(tmp_path):
    def loaded(rows):
        (tmp_path / "prices.json").write_text(json.dumps(rows))
        return Prices.load(tmp_path / "prices.json")

    return loaded


def test_flat_rates_are_exact(load):
    prices = load(ROWS)
    turns = [
        Usage(input_tokens=900, output_tokens=60),
        Usage(input_tokens=1_100, cached_tokens=800, output_tokens=40),
    ]
    assert prices.cost("openai", "gpt-6.1-sol", MILLIONS, NOVEMBER) == Decimal("12.00")
    assert sum(prices.cost("openai", "gpt-6.1-sol", usage, NOVEMBER) for usage in turns) == Decimal("0.00508")


@pytest.mark.parametrize(
    ("at", "cost"), [(NOVEMBER, 12), (DECEMBER, 24), (NOVEMBER.astimezone(timezone(timedelta(hours=9))), 12)]
)
def test_a_price_changes_at_midnight_utc(load, at, cost):
    assert load(ROWS).cost("google", "gemini-4-argon", MILLIONS, at) == cost


def test_a_null_row_is_unpriced_even_if_the_library_knows_it(load):
    assert Prices().covers("deepseek", "deepseek-flash")
    assert not load(ROWS).covers("deepseek", "deepseek-flash")
    assert load(ROWS).cost("deepseek", "deepseek-flash", MILLIONS, NOVEMBER) is None


@pytest.mark.parametrize(
    ("rates", "cost"),
    [
        ({}, 8.5),
        ({"cached_input": 0}, 6.5),
        ({"cache_write": 3}, 9),
        ({"cache_write": 6}, 14),
        ({"cache_write": 3, "cache_write_1h": 5}, 10),
    ],
)
def test_cache_rates_and_their_defaults(load, rates, cost):
    usage = Usage(cached_tokens=1_000_000, cache_write_tokens=2_000_000)
    assert (
        load({"m": {"input": 2, "output": 9, **rates}}).cost("chat", "m", usage, NOVEMBER, 1_000_000) == cost
    )


@pytest.mark.parametrize(("cached", "rate"), [(99, 1), (100, 2), (200, 3)])
def test_a_tier_prices_the_whole_request_by_all_its_input(load, cached, rate):
    tiers = [{"above": 200, "input": 0, "output": 3}, {"above": 100, "input": 0, "output": 2}]
    usage = Usage(input_tokens=1, cached_tokens=cached, output_tokens=1_000_000)
    assert load({"m": {"input": 0, "output": 1, "tiers": tiers}}).cost("chat", "m", usage, NOVEMBER) == rate


def test_a_row_for_one_vendor_wins_and_free_is_not_unpriced(load):
    prices = load({**ROWS, "chat:GPT-6.1-sol": {"input": 0, "output": 0}})
    assert [prices.cost(vendor, "gpt-6.1-sol", MILLIONS, NOVEMBER) for vendor in ("chat", "openai")] == [
        0,
        12,
    ]


@pytest.mark.parametrize(
    ("vendor", "model_id"),
    [
        ("anthropic", "claude-sonnet-5-5"),
        ("anthropic", "claude-haiku-4-5-20251001"),
        ("anthropic", "claude-sonnet-4-20250514"),
        ("openai", "gpt-4o-2024-08-06"),
        ("google", "models/gemini-2.5-flash"),
    ],
)
def test_unlisted_models_are_priced_by_the_library(load, vendor, model_id):
    assert load(ROWS).covers(vendor, model_id)
    assert load(ROWS).cost(vendor, model_id, MILLIONS, NOVEMBER) > 0


@pytest.mark.parametrize(
    ("vendor", "model_id"),
    [
        ("chat", "gpt-oss-20b"),
        ("chat", "deepseek-flash"),
        ("openai", "smol"),
        ("openai", "text-embedding-3-small"),
        ("anthropic", "claude-haiku-4-5-turbo"),
        ("deepseek", "deepseek-v4-flash-distill-q4"),
        ("google", "gemini-4-argon-9000-ultra"),
        ("scripted", "gpt-6.1-sol"),
    ],
)
def test_a_resemblance_is_no_price(vendor, model_id):
    assert not Prices().covers(vendor, model_id)
    assert Prices().cost(vendor, model_id, MILLIONS, NOVEMBER) is None


def test_a_cache_write_costs_more_than_input_where_the_library_has_no_rate_for_it():
    def cost(**tokens):
        return Prices().cost("openai", "gpt-4o", Usage(**tokens), NOVEMBER)

    assert cost(cache_write_tokens=1_000_000) == cost(input_tokens=1_250_000) > 0


def test_the_library_prices_by_time_of_day():
    costs = [
        Prices().cost("deepseek", "deepseek-flash", MILLIONS, DECEMBER.replace(hour=hour)) for hour in (0, 2)
    ]
    assert costs == [Decimal("0.75"), Decimal("1.50")]


@pytest.mark.parametrize("model_id", json.loads(ROOT_FILE.read_bytes()))
def test_the_shipped_file_agrees_with_the_library(model_id):
    vendor = {"gpt": "openai", "claude": "anthropic", "gemini": "google"}[model_id.split("-")[0]]
    shipped, for_an_hour = Prices.load(ROOT_FILE), 1_000 if vendor == "anthropic" else 0
    written = 0 if vendor == "google" else 3_000  # Gemini counts none
    for prompt, at in product((10_000, 100_000, 100_001, 272_000, 272_001, 900_000), (NOVEMBER, DECEMBER)):
        usage = Usage(
            input_tokens=prompt - 8_000,
            cached_tokens=8_000 - written,
            cache_write_tokens=written,
            output_tokens=777,
        )
        assert (
            shipped.cost(vendor, model_id, usage, at, for_an_hour)
            == Prices().cost(vendor, model_id, usage, at, for_an_hour)
            > 0
        )


def test_impossible_requests_are_not_priced():
    with pytest.raises(ValueError, match="time zone"):
        Prices().cost("chat", "m", MILLIONS, NOVEMBER.replace(tzinfo=None))
    with pytest.raises(ValueError, match="a part of"):
        Prices().cost("chat", "m", MILLIONS, NOVEMBER, hour_cache_write_tokens=1)
