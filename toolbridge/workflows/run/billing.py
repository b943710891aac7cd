"""What a run has spent, and whether it may spend more."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING

from toolbridge.records.runs import SpendRow
from toolbridge.records.usage import Charge, Spend

if TYPE_CHECKING:
    from .journal import Journal


def bill(journal: Journal, charge: Charge, *, answered: bool) -> None:
    state, spend = journal.state, Spend.of(charge, answered=answered)
    journal.exchange.result.spend += spend
    day = charge.day.isoformat()
    for row in state.spend.rows:
        if (row.model, row.day) == (charge.model, day):
            row.spend += spend
            return
    state.spend.rows.append(SpendRow(agent=state.agent, model=charge.model, day=day, spend=spend))


def bill_child(journal: Journal, spend: Spend) -> None:
    sheet = journal.state.spend
    sheet.children = (sheet.children or Spend()) + spend
    journal.exchange.result.spend += spend


def cost_left(journal: Journal) -> Decimal | None:
    """Over the whole run. A cost that is unknown cannot be shown to be under the cap."""
    cap = min(filter(None, [journal.exchange.settings.max_cost, journal.state.max_cost]), default=None)
    if cap is None:
        return None
    return Decimal(0) if (cost := journal.state.spend.total.cost) is None else cap - cost


def over_budget(journal: Journal) -> bool:
    return (left := cost_left(journal)) is not None and left <= 0
