"""What a run has spent, and whether it may spend more."""

from toolbridge.records.runs import SpendRow
from toolbridge.records.usage import Charge, Spend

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


def over_budget(journal: Journal) -> bool:
    """Over the whole run. A cost that is unknown cannot be shown to be under the cap."""
    cap = min(filter(None, [journal.exchange.settings.max_cost, journal.state.max_cost]), default=None)
    return cap is not None and ((cost := journal.state.spend.total.cost) is None or cost >= cap)
