"""Finding one run among very many, on the console's Runs page."""

import asyncio
import time

from toolbridge import connect

from .figures import spread, table
from .growth import new_console
from .rig import Rig

_RUNS = 10_000
_SEARCHES = {
    "Part of a recent run's value": ("-9876", "ticket-9876"),
    "An old customer, as `name=value`": ("Customer = C-12", "ticket-12"),
    "An old run's ID, in capitals": ("TICKET-1234", "ticket-1234"),
    "Something that no run has": ("nowhere", "were searched in full"),
}


async def among_many(rig: Rig, rounds: int) -> None:
    client = await connect()
    for first in range(0, _RUNS, 50):
        await asyncio.gather(
            *(
                client.start("agent", f"Refund order {n}", id=f"ticket-{n}", context={"customer": f"c-{n}"})
                for n in range(first, first + 50)
            )
        )
    while (await client.temporal.count_workflows()).count < _RUNS:  # noqa: ASYNC110
        await asyncio.sleep(0.5)
    seconds: dict[str, list[float]] = {name: [] for name in _SEARCHES}
    for name, (typed, expected) in [*_SEARCHES.items()] * rounds:
        async with new_console() as browser:
            began = time.perf_counter()
            page = await browser.get("/runs", params={"search": typed})
            seconds[name].append(time.perf_counter() - began)
        assert expected in page.text, name
    table([f"Sought among {_RUNS:,} runs", "Seconds"], [[name, spread(seconds[name], 2)] for name in seconds])
