"""One row of a price file, and its arithmetic."""

import re
from datetime import date
from decimal import Decimal
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from toolbridge.records.usage import Usage


def _number(value: object) -> object:
    if type(value) not in (int, Decimal):
        raise ValueError("must be a number without quotes, such as 2.50")
    return value


def _day(value: object) -> object:
    if not (isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value)):
        raise ValueError("must be a date written as YYYY-MM-DD")
    return value


Rate = Annotated[Decimal, BeforeValidator(_number), Field(ge=0, le=1_000_000)]
# What vendors that count cache writes charge for them, as multiples of the input rate.
WRITE_FACTOR, HOUR_WRITE_FACTOR = Decimal("1.25"), Decimal(2)


def prompt_tokens(usage: Usage) -> int:
    return usage.input_tokens + usage.cached_tokens + usage.cache_write_tokens


class Rates(BaseModel):
    """US dollars per million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: Rate
    output: Rate
    cached_input: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None

    def cost(self, usage: Usage, hour_cache_write_tokens: int) -> Decimal:
        cached = self.input if self.cached_input is None else self.cached_input
        write = self.input * WRITE_FACTOR if self.cache_write is None else self.cache_write
        hour_write = self.cache_write_1h
        if hour_write is None:
            hour_write = max(write, self.input * HOUR_WRITE_FACTOR)
        return (
            usage.input_tokens * self.input
            + usage.cached_tokens * cached
            + (usage.cache_write_tokens - hour_cache_write_tokens) * write
            + hour_cache_write_tokens * hour_write
            + usage.output_tokens * self.output
        ) / 1_000_000


class Tier(Rates):
    """The rates of a whole request whose input, cached or not, is longer than `above` tokens."""

    above: Annotated[int, BeforeValidator(_number), Field(gt=0)]


class Price(Rates):
    tiers: tuple[Tier, ...] = ()
    changes_on: Annotated[date, BeforeValidator(_day)] | None = Field(default=None, alias="from")
    then: "Price | None" = None

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        if (self.changes_on is None) != (self.then is None):
            raise ValueError('"from" and "then" must be given together')
        if self.changes_on and self.then and self.then.changes_on and self.then.changes_on <= self.changes_on:
            raise ValueError('each "from" must be later than the one before it')
        if len({tier.above for tier in self.tiers}) < len(self.tiers):
            raise ValueError('two "tiers" have the same "above"')
        return self

    def rates(self, usage: Usage, day: date) -> Rates:
        if self.then and self.changes_on and day >= self.changes_on:
            return self.then.rates(usage, day)
        reached = [tier for tier in self.tiers if prompt_tokens(usage) > tier.above]
        return max(reached, key=lambda tier: tier.above) if reached else self
