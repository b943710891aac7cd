"""An exchange of three steps, whose outside world is a list."""

from datetime import timedelta

from pydantic import BaseModel

from tests.support.agents import by_order
from toolbridge import Saga, ToolContext, Undo, tool


class Charge(BaseModel):
    card: str
    cents: int


class Shop:
    """`trouble` maps a function's name to what its next runs raise or await. `options` are by name too."""

    def __init__(self, trouble=(), approval=None, **options):
        self.log, self.seen, self._trouble = (
            [],
            {},
            {name: iter(each) for name, each in dict(trouble).items()},
        )

        async def release(args, result, ctx):
            await self._act("release", args, result, ctx)

        async def refund(args, result, ctx):
            await self._act("refund", args, result, ctx)

        async def reserve(order: str, ctx: ToolContext) -> str:
            """Reserve stock."""
            await self._act("reserve", order, None, ctx)
            return "17"

        async def charge(order: str, cents: int, ctx: ToolContext) -> Charge:
            """Charge the card."""
            await self._act("charge", order, None, ctx)
            return Charge(card="VISA-ZED", cents=cents)

        async def ship(order: str, ctx: ToolContext) -> str:
            """Ship it."""
            await self._act("ship", order, None, ctx)
            return "shipped"

        def declared(function, **own):
            usual = {"key": by_order, "timeout": timedelta(seconds=3)}
            return tool(**usual | own | options.get(function.__name__, {}))(function)

        self.charge = declared(charge, undo=Undo(refund, **options.get("refund", {})))
        self.saga = Saga(
            "exchange", [declared(reserve, undo=release), self.charge, declared(ship)], approval=approval
        )

    async def _act(self, name, args, result, ctx):
        self.seen[name] = args, result, ctx
        trouble = next(self._trouble.get(name, iter(())), None)
        if isinstance(trouble, Exception):
            raise trouble
        self.log.append(name)
        if trouble:
            await trouble()
