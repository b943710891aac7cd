"""Spend as the costs page draws it: a stack of models for each day."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

from toolbridge.records.usage import Spend, SpendRow

from .formats import places_for

_FOUR_CENTS = Decimal("0.04")  # an axis that is lower has quarters of under a cent


@dataclass(frozen=True)
class Slice:
    """`top` and `height` are percentages of the chart's height."""

    model: str
    spend: Spend
    top: float
    height: float


@dataclass(frozen=True)
class Bar:
    day: date
    spend: Spend
    slices: list[Slice]
    top: float


class Chart:
    def __init__(self, rows: list[SpendRow], first: date, days: int) -> None:
        self.total = sum((row.spend for row in rows), Spend())
        self.by_model = _totals(rows, lambda row: row.model)
        self.by_agent = _totals(rows, lambda row: row.agent)
        self.by_agent_and_model = _totals(rows, lambda row: f"{row.agent} · {row.model}")
        self.by_day = _totals(rows, lambda row: row.day)
        self.ceiling = _round_up(max((spend.priced for spend in self.by_day.values()), default=Decimal(0)))
        self.places = places_for([self.total.priced if self.ceiling >= _FOUR_CENTS else self.ceiling])
        self.bars = [self._bar(rows, first + timedelta(days=n)) for n in range(days)]

    def _bar(self, rows: list[SpendRow], day: date) -> Bar:
        spent = _totals([row for row in rows if row.day == day.isoformat()], lambda row: row.model)
        slices, top = [], 100.0
        for model in filter(spent.__contains__, self.by_model):  # the same order in every stack
            height = float(spent[model].priced / self.ceiling * 100)
            top -= height
            slices.append(Slice(model, spent[model], top, height))
        return Bar(day, sum(spent.values(), Spend()), slices, top)


def _totals(rows: list[SpendRow], key: Callable[[SpendRow], str]) -> dict[str, Spend]:
    """The dearest first."""
    totals: dict[str, Spend] = defaultdict(Spend)
    for row in rows:
        totals[key(row)] += row.spend
    return dict(sorted(totals.items(), key=lambda item: (-item[1].priced, item[0])))


def _round_up(most: Decimal) -> Decimal:
    """The top of an axis whose quarters are round numbers."""
    most = max(most, Decimal("0.0004"))
    unit = Decimal(1).scaleb(most.adjusted())
    return next(top for steps in (2, 4, 6, 8, 10) if (top := unit * steps) >= most)
