"""What a real Temporal worker tells its workflow slots."""

import asyncio
import uuid
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.worker import FixedSizeSlotSupplier, Worker, WorkerTuner

from tests.support.agents import Till, scripted
from tests.support.waiting import eventually
from toolbridge.testing import call
from toolbridge.worker.slots import WorkflowSlots


@workflow.defn(sandboxed=False)
class HoldsATask:
    @workflow.run
    async def run(self, task: str) -> None:
        if task == "later":
            await workflow.sleep(0.001)
        await workflow.execute_local_activity("hold", start_to_close_timeout=timedelta(minutes=1))


@pytest.mark.slow
@pytest.mark.parametrize(("task", "crowded"), [("first", False), ("later", True)])
async def test_only_runs_that_are_under_way_make_a_crowd_and_it_clears(client, task, crowded):
    held, release = [], asyncio.Event()

    @activity.defn
    async def hold() -> None:
        held.append(True)
        await release.wait()

    slots, fixed, queue = WorkflowSlots(), FixedSizeSlotSupplier(100), uuid.uuid4().hex
    tuner = WorkerTuner.create_composite(
        workflow_supplier=slots, activity_supplier=fixed, local_activity_supplier=fixed, nexus_supplier=fixed
    )

    def start(count):
        return asyncio.gather(
            *(
                client.temporal.execute_workflow(HoldsATask.run, task, id=uuid.uuid4().hex, task_queue=queue)
                for _ in range(count)
            )
        )

    async with Worker(
        client.temporal, task_queue=queue, workflows=[HoldsATask], activities=[hold], tuner=tuner
    ):
        runs = start(10)
        await eventually(lambda: len(held) == 10)
        seen = slots.crowded
        release.set()
        await runs
        assert seen is crowded
        await start(25)  # more than there are slots, so each must come back
        await eventually(lambda: not slots.crowded)


@pytest.mark.slow
@pytest.mark.parametrize("cached", ["2", "5"])
async def test_a_cache_smaller_than_the_slots_leaves_room_for_new_runs(client, env, serve, cached):
    env.setenv("TOOLBRIDGE_CACHED_RUNS", cached)
    await serve(scripted([call("pay", order="A", cents=500), "Done."], Till().tool))
    async with asyncio.timeout(45):  # a starved poll would hold its slot for 60
        for _ in range(3):
            runs = await asyncio.gather(*(client.start("agent", "Pay.") for _ in range(4)))
            assert [(await run.result()).text for run in runs] == ["Done."] * 4
