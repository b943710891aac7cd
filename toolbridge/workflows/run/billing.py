"""What a run has spent, and whether it may spend more."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING

from toolbridge.records.usage import Charge, Spend, SpendRow
from toolbridge.workflows.compat import Change

if TYPE_CHECKING:
    from .journal import Journal


def bill(journal: Journal, charge: Charge, *, answered: bool) -> None:
    state, spend = journal.state, Spend.of(charge, answered=answered)
    journal.exchange.result.spend += spend
    day = charge.day.isoformat()
    for row in state.spend.rows:
        if (row.agent, row.model, row.day) == (state.active_agent, charge.model, day):
            row.spend += spend
            return
    state.spend.rows.append(SpendRow(agent=state.active_agent, model=charge.model, day=day, spend=spend))


def bill_child(journal: Journal, spend: Spend) -> None:
    sheet = journal.state.spend
    sheet.children = (sheet.children or Spend()) + spend
    journal.exchange.result.spend += spend


def note_reset(journal: Journal) -> bool:
    """True the first time after a reset. The turns that it undid are in no history that this run has."""
    state = journal.state
    if not (state.reset_at and journal.format.has(Change.SHORT_COSTS)):
        return False
    began = state.exchange.began_at if state.exchange else None
    if state.exchange and not (state.idle_timeout and began and began > state.reset_at):
        state.exchange.result.spend = state.exchange.result.spend + Spend(reset=True)
    is_news, state.spend.reset = not state.spend.reset, True
    return is_news


def cost_left(journal: Journal) -> Decimal | None:
    """Over the whole run. A cost that is unknown cannot be shown to be under the cap.

    An attempt whose usage is lost counts as an average turn.
    """
    cap = min(filter(None, [journal.exchange.settings.max_cost, journal.state.max_cost]), default=None)
    if cap is None:
        return None
    if (spend := journal.state.spend.total).cost is None:
        return Decimal(0)
    # An attempt whose usage was lost counts as an average turn, or such attempts could spend without end.
    estimated = spend.lost_attempts if spend.turns and journal.format.has(Change.SHORT_COSTS) else 0
    return cap - spend.priced - (spend.priced / spend.turns * estimated if estimated else 0)


def over_budget(journal: Journal) -> bool:
    return bool(journal.exchange.out_of_budget) or ((left := cost_left(journal)) is not None and left <= 0)
