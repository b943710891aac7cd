"""`make chaos`: refunds while everything around them breaks. docs/guarantees.md gives the method.

The seed fixes the orders, the decisions and the sequence of faults. What a fault hits depends on timing.
"""

import argparse
import asyncio
import base64
import logging
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from pydantic import SecretBytes
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig

from tests.chaos.audit import audit
from tests.chaos.faults import FlakyModel, Saboteur
from tests.chaos.people import Case, People
from tests.support.fleet import Fleet
from tests.support.network import Relay
from tests.support.vendor import Vendor
from toolbridge import connect
from toolbridge.signing import new_pair
from toolbridge.temporal.devserver import DevServer

AT_ONCE = 30
CONTROL_TRIALS = 3  # a short trial has few kills, and on a busy machine each can come too late


async def trial(runs, seed, *, protected):
    rng = random.Random(seed)
    cases = []
    while sum(len(case.tickets) for case in cases) < runs:
        cases.append(Case.drawn(rng, len(cases)))
    model, began = FlakyModel(seed), time.monotonic()
    with (
        tempfile.TemporaryDirectory() as folder,
        DevServer(file=Path(folder, "temporal.sqlite")) as server,
        Vendor(model) as vendor,
        Fleet(folder) as fleet,
    ):
        os.environ["TEMPORAL_ADDRESS"] = server.address
        fleet.env |= vendor.env() | {"REFUNDS_TIMEOUT": "5", "REFUNDS_SETTLE": "5"}
        fleet.env["REFUNDS_UNPROTECTED"] = "" if protected else "1"
        private, public = new_pair()
        os.environ.update(TOOLBRIDGE_STORE=f"{folder}/store", TOOLBRIDGE_TRUSTED_KEYS=public)
        client = await connect()
        client.settings.signing_key = SecretBytes(base64.b64decode(private))  # no worker has it
        relay = Relay(server.address)
        people, saboteur = People(client, fleet, cases), Saboteur(rng, fleet, server, client, relay)
        waiting = iter(cases)
        outages = cases[min(len(cases) // 2, 90) :: 180] if protected else []

        async def customer():
            for case in waiting:
                saboteur.outages_due += case in outages
                await people.see_through(case)
                if (done := sum(c.finished for c in cases)) % 100 == 0:
                    print(f"  {done} of {len(cases)} orders", file=sys.stderr)

        async with relay.listening(), asyncio.TaskGroup() as tasks:
            await saboteur.hire()
            background = list(
                map(tasks.create_task, [saboteur.run(), people.watch_inbox(), people.call_back()])
            )
            await asyncio.gather(*(customer() for _ in range(AT_ONCE)))
            await saboteur.rest()
            for task in background:
                task.cancel()
        report = await audit(client, fleet, cases, saboteur)
    title = "Protected" if protected else "Unprotected"
    size = f"{sum(len(case.tickets) for case in cases)} runs for {len(cases)} orders"
    print(f"\n{title}: {size} in {time.monotonic() - began:.0f} s, seed {seed}")
    report.show(saboteur.done + model.done + people.done)
    return report


async def main():
    parser = argparse.ArgumentParser(prog="make chaos ARGS=")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    # Every client complains while the server is down.
    logging.getLogger("toolbridge").setLevel(logging.ERROR)
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="ERROR"))))
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "TOOLBRIDGE_"))]:
        del os.environ[name]

    protected = await trial(options.runs, options.seed, protected=True)
    if any(protected.faults.values()):
        sys.exit("\nFAILED: a guarantee was broken.")
    for seed in range(options.seed, options.seed + CONTROL_TRIALS):
        control = await trial(max(options.runs // 10, 30), seed, protected=False)
        if control.faults["duplicate effects"]:
            print("\nPassed: no fault with the protection on, and duplicates with it off.")
            return
    sys.exit("\nFAILED: no duplicate was found with the protection off, so the first result shows nothing.")


asyncio.run(main())
