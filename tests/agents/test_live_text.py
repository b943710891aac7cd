import asyncio
import threading
from dataclasses import replace

import pytest
from temporalio.testing import ActivityEnvironment

from tests.simulation.stand_in.clock import virtual_loop
from tests.support.vendor import Reply, Vendor, in_order
from toolbridge import Agent
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.workflows.activities import HEARTBEAT_TIMEOUT


async def test_text_is_seen_as_it_is_written_and_a_retry_replaces_it(launch):
    seen = {text: threading.Event() for text in ("Your order is lo", "It has ", "It has shipped")}

    def pieces(*texts):
        for before, text in zip(["", *texts], texts, strict=False):
            yield text.removeprefix(before)
            assert seen[text].wait(60)

    broken, whole = Reply(pieces("Your order is lo"), fault="cut"), Reply(pieces("It has ", "It has shipped"))
    with Vendor(in_order(broken, whole)) as vendor:
        run = await launch(Agent("agent", vendor.model("openai")))
        told = []
        async for event in run.events():
            told.append(event.text if event.kind == "text" else event.kind)
            if event.kind == "text":
                seen[event.text].set()
    told = [item for item in told if item != "stalled"]
    assert told == ["message", "Your order is lo", "retry", "It has ", "It has shipped", "turn", "answer"]
    stored = b"".join(event.SerializeToString() for event in (await run.handle.fetch_history()).events)
    assert b"Your order is lo" not in stored
    assert b'"It has "' not in stored


@pytest.mark.parametrize(
    ("turns", "hurried", "least", "most"), [(1, True, 25, 30), (1, False, 20, 22), (150, True, 20, 22)]
)
def test_live_text_slows_as_it_grows_for_batch_runs_and_among_many_turns(turns, hurried, least, most):
    beats, worker = [], ActivityEnvironment()
    worker.info = replace(worker.info, heartbeat_timeout=HEARTBEAT_TIMEOUT)
    worker.on_heartbeat = beats.append

    async def write():
        with heartbeats(asyncio.get_running_loop().time, hurried=hurried):
            await asyncio.sleep(30)

    async def all_write():
        await asyncio.gather(*(worker.run(write) for _ in range(turns)))

    with virtual_loop(seed=1) as loop:
        loop.run_until_complete(all_write())
    assert least <= len(beats) / turns <= most
