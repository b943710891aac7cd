"""Real worker processes and a payment service, all ended by their own handles."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


class Fleet:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.env = {"REFUNDS_FOLDER": str(folder), "PYTHONPATH": str(ROOT)}
        self._processes, self._logged = [], []
        self._numbers = itertools.count(1)

    def __enter__(self):
        service = self._spawn(["tests.support.payment_service", str(self.folder)], stdout=subprocess.PIPE)
        with service.stdout:
            self.env["REFUNDS_URL"] = f"http://127.0.0.1:{int(service.stdout.readline())}"
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def _spawn(self, arguments, env=(), python=sys.executable, **streams):
        process = subprocess.Popen(
            [python, "-m", *arguments], env=os.environ | self.env | dict(env), **streams
        )
        self._processes.append(process)
        return process

    async def worker(self, *options, app="tests.support.refunds_app", **how):
        log = self.folder / f"worker-{next(self._numbers)}.log"
        with log.open("w") as output:
            process = self._spawn(
                ["toolbridge", "worker", app, *options], stdout=output, stderr=output, **how
            )
        await eventually(lambda: "Serving" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        process.log = log
        return process

    def hold(self, point):
        (self.folder / f"hold-{point}").touch()

    def release(self, point):
        (self.folder / f"hold-{point}").unlink()

    async def reached(self, point):
        await eventually((self.folder / f"reached-{point}").exists)

    def requests(self, path="/pay"):
        log = self.folder / "payments.log"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        self._logged += map(json.loads, lines[len(self._logged) :])
        return [entry for entry in self._logged if entry["path"] == path]

    def payments(self):
        return [entry for entry in self.requests() if entry["paid"]]
