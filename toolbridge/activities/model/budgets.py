"""Reserving an estimate of a turn's cost in each budget, and settling at what it really cost."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import partial

from temporalio.service import RPCError

from toolbridge.activities.runtime.hooks import Unusable, run_hook
from toolbridge.activities.runtime.quotas import change_quota, quota_of
from toolbridge.providers.base import Prompt
from toolbridge.providers.model import Model
from toolbridge.records.files import PDF
from toolbridge.records.messages import files_of
from toolbridge.records.quotas import Hold, Quota, QuotaChange
from toolbridge.records.usage import Charge, Usage
from toolbridge.settings import Settings
from toolbridge.tools.context import RunContext
from toolbridge.tools.limit import Budget

# All are on the high side, since an estimate that is too low lets turns that run together pass the budget.
_BYTES_PER_TOKEN, _TOKENS_PER_IMAGE, _PDF_BYTES_PER_TOKEN = 2, 5_000, 10
_OUTPUT_TOKENS = 16_000
_SETTLING_SECONDS = 8
_settling: set["asyncio.Task[None]"] = set()


class NoRoom(Exception):
    def __init__(self, budget: str, *, for_now: bool) -> None:
        super().__init__(f"The budget {budget!r} is used up.")
        self.for_now = for_now
        """There may be room once the turns under way are settled."""


@dataclass
class Spending:
    cost: Decimal
    """What to settle at. Until the turn says otherwise, that is its input, which a vendor may bill."""

    def came_to(self, charge: Charge | None) -> None:
        """`None` if nothing was billed."""
        if charge is None or charge.cost is not None:
            self.cost = (charge and charge.cost) or Decimal(0)


@dataclass(frozen=True)
class Budgets:
    """Those of an agent and of the agents above it."""

    declared: list[Budget]
    ctx: RunContext
    settings: Settings

    @asynccontextmanager
    async def reserved(
        self, model: Model, prompt: Prompt, price: Callable[[Usage], Decimal | None]
    ) -> AsyncIterator[Spending]:
        """Raises `NoRoom`, and then holds nothing."""
        spending, taken = Spending(Decimal(0)), list[Hold]()
        try:
            if self.declared:
                usage = Usage(input_tokens=_input_tokens(prompt))
                whole = usage + Usage(output_tokens=model.max_output_tokens or _OUTPUT_TOKENS)
                if (estimate := price(whole)) is None:
                    raise NoRoom(
                        self.declared[0].name, for_now=False
                    )  # a cost that is unknown cannot be capped
                await self._reserve(estimate, model.timeout + timedelta(minutes=2), taken)
                spending.cost = price(usage) or Decimal(0)
            yield spending
        finally:
            if taken:
                _settling.add(task := asyncio.create_task(self._settle(taken, spending.cost)))
                task.add_done_callback(_settling.discard)
                await asyncio.wait([task], timeout=_SETTLING_SECONDS)

    async def _reserve(self, estimate: Decimal, lapses_after: timedelta, taken: list[Hold]) -> None:
        id = uuid.uuid4().hex[:16]
        holds = [
            Hold(quota=await self._quota(each), caps=each.caps, id=id, amount=estimate)
            for each in self.declared
        ]
        for hold in sorted(holds, key=lambda hold: hold.quota.id):
            taken.append(hold)  # first, since a request that fails may still have been made
            change = QuotaChange(action="reserve", hold=hold, lapses_after=lapses_after)
            if (answer := await change_quota(self.settings, change)).status != "granted":
                taken.pop()
                raise NoRoom(hold.quota.name, for_now=answer.status == "wait")

    async def _quota(self, budget: Budget) -> Quota:
        def named(per: object) -> Quota:
            try:
                return quota_of(budget, self.ctx.tenant, per)
            except TypeError:
                raise Unusable(
                    "It must return a non-empty string, a number, a UUID or a tuple of them."
                ) from None

        return (
            await run_hook(f"per of {budget.name}", partial(budget.per, self.ctx), named)
            if budget.per
            else named(None)
        )

    async def _settle(self, holds: list[Hold], cost: Decimal) -> None:
        """If this never gets through, the lock counts the estimate."""
        for hold in holds:
            change = QuotaChange(
                action="commit" if cost else "release", hold=hold.model_copy(update={"amount": cost})
            )
            for _ in range(5):
                with suppress(RPCError, TimeoutError):
                    await change_quota(self.settings, change)
                    break


def _input_tokens(prompt: Prompt) -> int:
    tools = [[tool.name, tool.description, tool.schema] for tool in prompt.brief.tools]
    size = len(prompt.brief.instructions.encode()) + len(json.dumps(tools))
    size += sum(len(message.to_json()) for message in prompt.messages)
    files = [file.for_model for message in prompt.messages for file in files_of(message) if file.is_media]
    pictures = sum(
        _TOKENS_PER_IMAGE + (f.size // _PDF_BYTES_PER_TOKEN if f.media_type == PDF else 0) for f in files
    )
    return size // _BYTES_PER_TOKEN + pictures
