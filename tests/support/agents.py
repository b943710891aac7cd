"""Small agents for tests."""

import uuid

from toolbridge import Agent, ToolContext, tool
from toolbridge.testing import ScriptedModel


def scripted(script, *tools, **options):
    return Agent("agent", ScriptedModel(script), tools=tools, **options)


def unique(prefix="run"):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


class Till:
    """A `pay` tool that remembers each time that it ran. Each attempt calls or raises one of `behaviours`."""

    def __init__(self, *behaviours, **options):
        self.runs = []
        remaining = iter(behaviours)

        async def pay(order: str, cents: int, ctx: ToolContext):
            """Pay."""
            self.runs.append((order, cents, ctx))
            behaviour = next(remaining, None)
            if isinstance(behaviour, BaseException):
                raise behaviour
            if behaviour:
                await behaviour()
            return f"paid {cents}"

        self.tool = tool(**options)(pay)

    @property
    def paid(self):
        return [(order, cents) for order, cents, _ in self.runs]

    @property
    def keys(self):
        return [ctx.idempotency_key for _, _, ctx in self.runs]


def by_order(args, ctx):
    return args.order


@tool(effect="read")
def echo(text: str) -> str:
    """Say it back."""
    return text
