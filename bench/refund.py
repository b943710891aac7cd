"""One approved refund: ours with every protection, beside a bare workflow's plain approval."""

import asyncio
import os
import time
import uuid
from collections.abc import Awaitable, Callable
from datetime import timedelta
from unittest import mock

from temporalio import activity, workflow
from temporalio.worker import Worker

from tests.support.waiting import request_of
from toolbridge import Agent, Client, connect, tool
from toolbridge.signing import new_pair
from toolbridge.testing import ScriptedModel, call
from toolbridge.worker import serve

from .figures import spread, table
from .rig import BARE, Rig


def refund(order: str) -> str:
    """Pay."""
    return "Paid."


@activity.defn
async def nothing() -> None:
    pass


@workflow.defn(sandboxed=False)
class PlainApproval:
    """The least that any framework's approval can do: a turn, a signal, the tool and a turn."""

    approved = False

    @workflow.signal
    def approve(self) -> None:
        self.approved = True

    @workflow.run
    async def run(self) -> None:
        for step in ("turn", "tool", "turn"):
            await workflow.wait_condition(lambda: self.approved or step == "turn")  # noqa: B023
            await workflow.execute_activity(nothing, start_to_close_timeout=timedelta(seconds=30))


async def approved_refund(rig: Rig, rounds: int) -> None:
    private, public = new_pair()
    keys = {"TOOLBRIDGE_SIGNING_KEY": private, "TOOLBRIDGE_TRUSTED_KEYS": public}
    model = ScriptedModel([call("refund", order="A"), "Done."])
    gated = Agent("gated", model, tools=[tool(approval=True)(refund)])
    keyed = Agent("keyed", model, tools=[tool(approval=True, key=lambda args, ctx: ctx.workflow_id)(refund)])
    with mock.patch.dict(os.environ, keys, TOOLBRIDGE_STORE=rig.folder()):
        whole = await connect()
    plain = await connect(task_queue="plain")

    def ours(client: Client, agent: str) -> Callable[[], Awaitable[None]]:
        async def play() -> None:
            run = await client.start(agent, "Refund A.")
            await run.approve((await request_of(run)).id, by="reviewer-1")
            await run.result()

        return play

    async def bare() -> None:
        run = await plain.temporal.start_workflow(PlainApproval.run, id=uuid.uuid4().hex, task_queue="bare")
        await run.signal(PlainApproval.approve)
        await run.result()

    contenders = {
        "toolbridge: keyed, approved, signed and archived": ours(whole, "keyed"),
        "toolbridge: approved": ours(plain, "gated"),
        f"{BARE}: approved": bare,
    }
    async with (
        serve(whole, [keyed]),
        serve(plain, [gated]),
        Worker(plain.temporal, task_queue="bare", workflows=[PlainApproval], activities=[nothing]),
    ):
        rows = [[name, *await _measured(rig, play, 2 * rounds)] for name, play in contenders.items()]
    table(["One refund", "ms", "Actions"], rows)


async def _measured(rig: Rig, play: Callable[[], Awaitable[None]], count: int) -> list[str]:
    await play()
    before, times = await rig.settled_actions(), []
    for _ in range(count):
        began = time.perf_counter()
        await play()
        times.append(1000 * (time.perf_counter() - began))
        await asyncio.sleep(0.2)  # its record is written after the run has ended
    return [spread(times, 0), f"{(await rig.settled_actions() - before) / count:.0f}"]
