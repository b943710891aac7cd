"""Rehearsing many runs, several at once, within one cap on spend."""

import asyncio
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from toolbridge.agent import Agent
from toolbridge.client.exporting import NoScript
from toolbridge.client.run import Run
from toolbridge.errors import ToolbridgeError
from toolbridge.providers.scripted import Script

from .comparing import Rehearsal
from .rehearsal import Connect, own_server, rehearse_script, script_from


class Batch:
    def __init__(
        self,
        agents_for: Callable[[Script], list[Agent]],
        *,
        at_once: int,
        max_cost: Decimal | None,
        context: Mapping[str, Any] | None,
        on_done: Callable[[], None],
    ) -> None:
        """`agents_for` gives the agent to try, and then those that its `handoffs` name."""
        self._agents_for, self._context, self._on_done = agents_for, context, on_done
        self._at_once, self._left = at_once, max_cost
        self._busy = 0
        self.results: dict[str, Rehearsal] = {}
        self.skipped: dict[str, str] = {}
        """The runs that have no whole message to play, and why."""

    async def rehearse(self, runs: Mapping[str, Run | Path]) -> None:
        waiting = list(runs.items())

        async def take_turns(connect: Connect) -> None:
            while waiting:
                name, run = waiting.pop(0)
                try:
                    script = await script_from(run)
                    self.results[name] = await self._one(connect, script, len(runs))
                except NoScript as why:
                    self.skipped[name] = str(why)
                except ToolbridgeError as error:  # what the others have cost must not be lost with it
                    self.results[name] = Rehearsal(verdict="unknown", reasons=[str(error)])
                self._on_done()

        async with own_server() as connect, asyncio.TaskGroup() as group:
            for _ in range(self._at_once):
                group.create_task(take_turns(connect))

    async def _one(self, connect: Connect, script: Script, total: int) -> Rehearsal:
        """Its share of the cap is set aside first, so that those at work cannot spend the same money."""
        (agent, *others), share = self._agents_for(script), None
        if self._left is not None:
            if self._left <= 0:
                return Rehearsal(verdict="unknown", reasons=["The cap on spend was reached first."])
            to_come = total - len(self.results) - len(self.skipped)
            share = self._left / (min(self._at_once, to_come) - self._busy)
            self._left -= share
        self._busy += 1
        spent = Decimal(0)
        try:
            result = await rehearse_script(
                connect, agent, script, context=self._context, max_cost=share, others=others
            )
            spent = (share or spent) if result.cost is None else result.cost
            return result
        finally:
            self._busy -= 1
            if self._left is not None and share is not None:
                self._left += share - spent
