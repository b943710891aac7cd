"""Reserving room in a call's limits, all or none, and then committing or releasing it."""

import asyncio
from datetime import timedelta
from decimal import Decimal

from temporalio import activity

from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.hooks import guarded_result
from toolbridge.activities.runtime.quotas import change_quota, check_holders, quota_of
from toolbridge.activities.runtime.registry import Registry
from toolbridge.activities.runtime.user_code import call_hook, message_of
from toolbridge.records import names
from toolbridge.records.base import Arguments
from toolbridge.records.quotas import Excess, Hold, QuotaAnswer, QuotaChange, QuotaChanges
from toolbridge.records.tasks import LimitAnswer, LimitTask
from toolbridge.tools import values
from toolbridge.tools.context import ToolContext, ToolError
from toolbridge.tools.limit import Limit, exact
from toolbridge.tools.tool import AnyTool

_PAUSE_SECONDS = 0.25


async def amount_of(limit: Limit, tool: AnyTool, args: Arguments, ctx: ToolContext) -> Decimal:
    if limit.amount is None:
        return Decimal(0)
    given = await call_hook(
        limit.amount, values.rebuild(tool, args), ctx, tool.declaration.timeout.total_seconds()
    )
    try:
        return exact(f"Its amount for the limit {limit.name!r}", given)
    except ValueError as error:
        raise ToolError(f"Not run: {error}") from None


class LimitActivities:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @activity.defn(name=names.RESERVE)
    async def reserve(self, task: LimitTask) -> LimitAnswer:
        agent = self._registry.require_agent(task.scope.agent)
        tool = self._registry.tool(agent.name, task.tool)
        if tool is None:
            return LimitAnswer(holds=task.holds, refusal="Not run: this tool is no longer available.")
        with heartbeats():
            ctx = (await Contexts.of_call(self._registry, task, tool)).for_call(task.call_id, task.key)
            try:
                wanted = [
                    (await _hold_for(limit, tool, task, ctx), limit) for limit in tool.declaration.limits
                ]
            except ToolError as error:
                text, blocked = await guarded_result(agent.guard.result, message_of(error), ctx)
                return LimitAnswer(holds=task.holds, refusal=text, blocked=blocked)
            except Exception as error:
                activity.logger.exception("`amount` or `per` failed on call %s", task.call_id)
                why = f"Not run: the application raised {type(error).__name__} while counting this call."
                return LimitAnswer(holds=task.holds, refusal=why)
            answer = await self._all_or_none(task, sorted(wanted, key=lambda pair: pair[0].quota.id))
        answer.rules = tool.declaration.limit_rules
        return answer

    async def _all_or_none(self, task: LimitTask, wanted: list[tuple[Hold, Limit]]) -> LimitAnswer:
        """Nothing waits for room while it holds other room, so there is no deadlock."""
        taken: list[Hold] = []
        refusal = None
        for hold, limit in wanted:
            change = QuotaChange(
                action="reserve",
                hold=hold,
                holder=task.holder,
                may_exceed=limit.over is not None,
                provisional=hold is not wanted[-1][0],
            )
            answer = await self._reserve(change)
            if answer.status == "refused":
                refusal = _no_room(limit, answer)
                break
            if answer.status == "exceeded":
                hold.excess = Excess(
                    limit=limit.name, caps=hold.caps, before=answer.before, amount=hold.amount
                )
            taken.append(hold)
        kept = [] if refusal else taken
        places = {(hold.quota.id, hold.id) for hold in kept}
        spare = [hold for hold in (*task.holds, *taken) if (hold.quota.id, hold.id) not in places]
        await self.settle(
            QuotaChanges(
                changes=[QuotaChange(action="release", hold=hold, holder=task.holder) for hold in spare]
            )
        )
        return LimitAnswer(holds=kept, refusal=refusal)

    async def _reserve(self, change: QuotaChange) -> QuotaAnswer:
        while (answer := await change_quota(self._registry.settings, change)).status == "wait":
            if answer.unchecked:
                await self.settle(await check_holders(QuotaChanges(changes=answer.unchecked)))
            else:
                await asyncio.sleep(_PAUSE_SECONDS)
        return answer

    @activity.defn(name=names.SETTLE)
    async def settle(self, batch: QuotaChanges) -> None:
        with heartbeats():
            await asyncio.gather(*(change_quota(self._registry.settings, change) for change in batch.changes))


async def _hold_for(limit: Limit, tool: AnyTool, task: LimitTask, ctx: ToolContext) -> Hold:
    seconds = tool.declaration.timeout.total_seconds()
    per = limit.per and await call_hook(limit.per, values.rebuild(tool, task.args), ctx, seconds)
    return Hold(
        quota=quota_of(limit, ctx.tenant, per),
        caps=limit.caps,
        id=ctx.idempotency_key[:24],
        amount=await amount_of(limit, tool, task.args, ctx),
    )


def _no_room(limit: Limit, answer: QuotaAnswer) -> str:
    """It says nothing of what was used, which may be another customer's."""
    if answer.room_at is None:
        return f"Not run: this call alone is more than the limit {limit.name!r} allows."
    when = answer.room_at + timedelta(seconds=1)
    return (
        f"Not run: the limit {limit.name!r} is reached. There will be room at {when:%Y-%m-%d %H:%M:%S} UTC."
    )
