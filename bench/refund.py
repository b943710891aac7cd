"""One approved call: ours with every protection and with none, beside a peer's plain approval."""

import asyncio

from toolbridge.signing import new_pair

from .figures import spread, table
from .rig import OURS, PEERS, Contender, Rig


async def approved_refund(rig: Rig, rounds: int) -> None:
    private, public = new_pair()
    protections = {
        "BENCH_KEYED": "1",
        "TOOLBRIDGE_SIGNING_KEY": private,
        "TOOLBRIDGE_TRUSTED_KEYS": public,
        "TOOLBRIDGE_STORE": rig.folder(),
    }
    rows = []
    for name, features, settings in [
        (OURS, "keyed, approved, signed and archived", protections),
        (OURS, "approved", {}),
        (PEERS[0], "approved", {}),
    ]:
        contender = rig.contender(name, gated=True, TOOLBRIDGE_TASK_QUEUE=f"refunds-{len(rows)}", **settings)
        rows.append([f"{name}: {features}", *await _measured(rig, contender, 4 * rounds)])
    table(["One refund", "ms", "Actions"], rows)


async def _measured(rig: Rig, contender: Contender, count: int) -> list[str]:
    await contender.batch(runs=3, turns=1)
    before, times = await rig.settled_actions(), []
    for _ in range(count):
        times.append(1000 * await contender.batch(turns=1))
        await asyncio.sleep(0.2)  # its record is written after the run has ended
    return [spread(times, 0), f"{(await rig.settled_actions() - before) / count:.0f}"]
