"""What a run has spent, and whether it may spend more."""

from decimal import Decimal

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


def bill_child(journal: Journal, spend: Spend) -> None:
    sheet = journal.state.spend
    sheet.children = (sheet.children or Spend()) + spend
    journal.exchange.result.spend += spend


def spent_so_far(journal: Journal) -> Spend:
    """With what the children that are still open have last reported."""
    state = journal.state
    return sum((call.news.spend for call in state.calls if call.news), state.spend.total)


def _left(journal: Journal) -> Decimal | None:
    """Over the whole run. A cost that is unknown cannot be shown to be under the cap."""
    cap = min(filter(None, [journal.exchange.settings.max_cost, journal.state.max_cost]), default=None)
    if cap is None:
        return None
    return Decimal(0) if (cost := journal.state.spend.total.cost) is None else cap - cost


def over_budget(journal: Journal) -> bool:
    return (left := _left(journal)) is not None and left <= 0


def allowance(journal: Journal) -> Decimal | None:
    """For the next child: an equal share of what no other child has been promised."""
    if (left := _left(journal)) is None:
        return None
    open_calls = [call for call in journal.state.calls if not (call.record.outcome or call.account)]
    unpromised = left - sum(call.allowance or 0 for call in open_calls)
    unstarted = sum(bool(call.policy and call.policy.agent and not call.record.child) for call in open_calls)
    return unpromised / (unstarted if journal.exchange.settings.parallel_calls else 1)
