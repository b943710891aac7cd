"""The processes of a benchmark: one server, one model and the contenders."""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import psutil

from toolbridge.temporal.devserver import DevServer, free_port

OURS, BARE, PEERS = "toolbridge", "Bare workflow", ("Pydantic AI", "OpenAI Agents")
_CONTENDERS = {
    OURS: ("bench", "on_toolbridge"),
    PEERS[0]: ("pydantic_ai", "on_pydantic_ai"),
    PEERS[1]: ("openai_agents", "on_openai_agents"),
    BARE: ("bench", "bare"),
}


class MeteredServer(DevServer):
    _metrics_port = 0

    def _arguments(self) -> list[str]:
        self._metrics_port = free_port()
        return [*super()._arguments(), f"--metrics-port={self._metrics_port}"]

    def actions(self) -> int:
        """The server's own count of what Temporal Cloud would bill."""
        with urllib.request.urlopen(f"http://127.0.0.1:{self._metrics_port}/metrics") as page:
            counts = re.findall(
                r"^action\{.*namespace=\"default\".*\} (\S+)$", page.read().decode(), re.MULTILINE
            )
        return round(sum(map(float, counts)))


@dataclass
class Contender:
    process: "subprocess.Popen[str]"

    async def batch(self, *, runs: int = 1, at_once: int = 1, turns: int, name: str | None = None) -> float:
        """The seconds that it took. Its runs have the IDs `name-0` and so on."""
        assert self.process.stdin and self.process.stdout  # noqa: PT018
        order = {"name": name or uuid.uuid4().hex, "runs": runs, "at_once": at_once, "turns": turns}
        print(json.dumps(order), file=self.process.stdin, flush=True)
        while line := await asyncio.to_thread(self.process.stdout.readline):
            if line.startswith("took "):
                return float(line.split()[1])
            print(line, end="", file=sys.stderr)  # Temporal's core logs to standard output
        raise RuntimeError("The contender died.")

    @property
    def megabytes(self) -> float:
        return psutil.Process(self.process.pid).memory_info().rss / 1e6


def cpu_seconds(process: "subprocess.Popen[str] | subprocess.Popen[bytes] | None") -> float:
    assert process is not None
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


class Rig:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self.server = stack.enter_context(MeteredServer())
        os.environ["BENCH_MODEL_URL"] = self._serve_model("bench.model") + "/v1"
        os.environ["TEMPORAL_ADDRESS"] = self.server.address

    def folder(self) -> str:
        return self._stack.enter_context(tempfile.TemporaryDirectory())

    def slow_model(self) -> str:
        return self._serve_model("bench.slow_model")

    def _serve_model(self, module: str) -> str:
        model = self.spawn(sys.executable, module)
        assert model.stdout is not None
        return f"http://127.0.0.1:{int(model.stdout.readline())}"

    async def settled_actions(self) -> int:
        await asyncio.sleep(3)  # the server publishes its metrics once a second
        return self.server.actions()

    def contender(self, name: str, *, gated: bool = False, **env: str) -> Contender:
        venv, module = _CONTENDERS[name]
        module = f"gated_{module}" if gated else module
        return Contender(self.spawn(f".venvs/{venv}/bin/python", "bench.contenders", module, env=env))

    async def warmed(self, name: str) -> Contender:
        contender = self.contender(name)
        await contender.batch(turns=1)
        await contender.batch(runs=20, at_once=10, turns=3)
        return contender

    async def everyone(self) -> dict[str, Contender]:
        return {name: await self.warmed(name) for name in _CONTENDERS}

    def spawn(self, python: str, *module: str, env: dict[str, str] | None = None) -> "subprocess.Popen[str]":
        process = subprocess.Popen(
            [python, "-m", *module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | (env or {}),
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


@contextmanager
def rig() -> Iterator[Rig]:
    with ExitStack() as stack:
        yield Rig(stack)
