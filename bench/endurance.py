"""toolbridge alone: a very long run, and what a run and the command line cost."""

import asyncio
import subprocess
import sys
import time

from toolbridge import connect
from toolbridge.records import names

from .figures import spread, table
from .rig import OURS, Rig


async def long_run(rig: Rig, rounds: int) -> None:
    contender, client = await rig.warmed(OURS), await connect()
    handle, memory = client.temporal.get_workflow_handle("long-0"), {}
    running = asyncio.create_task(contender.batch(turns=1000, name="long"))
    while not running.done():
        await asyncio.sleep(0.5)
        for activity in (await handle.describe()).raw_description.pending_activities:
            memory[int(activity.activity_id.partition("-")[0])] = contender.megabytes
    seconds = await running

    events = [event async for event in client.run("long-0").events(follow=False)]
    at = {event.step: event.at for event in events if event.kind == "turn"}
    added: list[int] = []  # bytes of history, by step
    executions = [run async for run in client.temporal.list_workflows("WorkflowId = 'long-0'")]
    for run in sorted(executions, key=lambda run: run.start_time):
        history = await client.temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
        for event in history.events[1:-1]:  # without what continue-as-new carries
            if event.activity_task_scheduled_event_attributes.activity_type.name == names.MODEL:
                added.append(0)
            if added:
                added[-1] += event.ByteSize()
    rows = [
        [
            step,
            f"{(at[step] - at[step - span]).total_seconds() * 1000 / span:.0f}",
            f"{memory[min(memory, key=lambda seen: abs(seen - step))]:.0f}",
            f"{added[step - 1]:,}",
        ]
        for step, span in ((10, 9), (100, 90), (1000, 90))
    ]
    table(
        ["Turn", "ms a turn, leading up to it", "Worker memory, MB", "Bytes of history that it added"], rows
    )
    compactions = sum(event.kind == "compacted" for event in events)
    print(f"1,000 turns took {seconds:.0f} s, {len(executions)} executions and {compactions} compactions.")
    print(f"No turn added more than {max(added):,} bytes.\n")


async def actions(rig: Rig, rounds: int) -> None:
    contender, rows = await rig.warmed(OURS), []
    for turns in (0, 3, 10):
        before = await rig.settled_actions()
        await contender.batch(runs=10, turns=turns)
        rows.append([turns, (await rig.settled_actions() - before) / 10])
    table(["Tool turns", "Temporal actions a run"], rows)


async def start_up(rig: Rig, rounds: int) -> None:
    seconds = []
    for _ in range(1 + 2 * rounds):
        began = time.perf_counter()
        await asyncio.to_thread(
            subprocess.run, [sys.executable, "-m", "toolbridge", "--help"], capture_output=True, check=True
        )
        seconds.append(time.perf_counter() - began)
    print(f"`toolbridge --help` takes {spread(seconds[1:], 2)} s.\n")
