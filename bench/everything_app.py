"""The load app's payment with every protection on: plain, approved, in a saga and in a sub-agent."""

from datetime import timedelta

from toolbridge import Agent, Budget, Limit, Saga, tool

from .load_app import model, pay

_DAY = timedelta(days=1)
_KEYED = {"key": lambda args, ctx: ctx.workflow_id, "limits": [Limit("day", count=10_000, window=_DAY)]}
_BUDGETS = [Budget("day", usd=1000, window=_DAY)]


@tool(undo=lambda args, result, ctx: None)
async def reserve() -> str:
    """Set the goods aside."""
    return "Reserved."


_exchange = Saga("pay", [reserve, tool(name="charge", **_KEYED)(pay)], description="Exchange.")
_specialist = Agent("specialist", model, tools=[tool(**_KEYED)(pay)])
agents = [
    Agent("payer", model, tools=[tool(**_KEYED)(pay)], budgets=_BUDGETS),
    Agent("gated", model, tools=[tool(approval=True, **_KEYED)(pay)], budgets=_BUDGETS),
    Agent("exchanger", model, tools=[_exchange], budgets=_BUDGETS),
    Agent("delegator", model, tools=[_specialist.as_tool()], budgets=_BUDGETS),
]
