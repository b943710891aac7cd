"""A server, queues and worker processes for trying things without touching real runs."""

import asyncio
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from temporalio.service import RPCError

from toolbridge.client.client import Client
from toolbridge.client.connecting import connect_with, temporal_options
from toolbridge.client.run import Run
from toolbridge.errors import ToolbridgeError
from toolbridge.records import names
from toolbridge.settings import load_settings
from toolbridge.temporal.devserver import DevServer

Mark = Literal["serving", "holding"]


@dataclass(frozen=True)
class Server:
    address: str
    ui_url: str | None = None
    """Set if the server was started here."""


@contextmanager
def temporal(*, file: Path | None = None, port: int = 0, ui_port: int = 0) -> Iterator[Server]:
    """The server that Temporal's settings name, or else a dev server while the block runs."""
    if address := temporal_options().get("target_host"):
        yield Server(address)
    else:
        with DevServer(file=file, port=port, ui_port=ui_port) as started:
            yield Server(started.address, started.ui_url)


@cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    """It is removed when the process ends."""
    return tempfile.TemporaryDirectory()


async def isolated_client(address: str, *, is_own: bool = False) -> Client:
    """Its tool queues and its store are its own too: a test's worker must never take a real payment.

    A server that `is_own` was started here, so the namespace and credentials of the real one are left out.
    """
    queue = f"sandbox-{uuid.uuid4().hex[:8]}"
    options = ({} if is_own else temporal_options()) | {"target_host": address}
    client = await connect_with(options, load_settings())
    client.settings.task_queue = queue
    client.settings.queue_prefix = f"{queue}-"
    client.settings.rate_limits = {}
    client.settings.signing_key, client.settings.trusted_keys = None, []
    client.settings.store = Path(_scratch().name, queue).as_uri()
    client.settings.model_patience_seconds = 10
    return client


@asynccontextmanager
async def discarding(client: Client, run: Run) -> AsyncIterator[None]:
    """Leave nothing in the inbox of a server that others use, however the block ends."""
    try:
        yield
    finally:
        with suppress(RPCError):  # it has ended by itself
            await run.handle.terminate()
        with suppress(RPCError):
            await _drop_unwritten_records(client, run)


async def _drop_unwritten_records(client: Client, run: Run) -> None:
    """They would wait for ever on a queue that is no longer served."""
    for child in (await run.handle.describe()).raw_description.pending_children:
        if child.workflow_type_name == names.ARCHIVE_WORKFLOW:
            with suppress(RPCError):
                await client.temporal.get_workflow_handle(child.workflow_id).terminate()


@dataclass(frozen=True)
class WorkerProcess:
    process: subprocess.Popen[bytes]
    marks: Path

    def has(self, mark: Mark) -> bool:
        return (self.marks / mark).exists()

    async def until(self, mark: Mark) -> None:
        while not self.has(mark):
            if self.process.poll() is not None:
                said = (self.marks / "log").read_text(errors="replace")[-2000:].strip()
                raise ToolbridgeError(f"The worker exited with status {self.process.returncode}. {said}")
            await asyncio.sleep(0.02)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@asynccontextmanager
async def worker_process(
    client: Client, app: str, *, hold_after: str | None = None, script: Path | None = None
) -> AsyncIterator[WorkerProcess]:
    """A worker for `client`'s queues. Once the tool `hold_after` has returned, it tells Temporal nothing."""
    env = os.environ | {
        "TEMPORAL_ADDRESS": client.temporal.service_client.config.target_host,
        "TOOLBRIDGE_TASK_QUEUE": client.settings.task_queue,
        "TOOLBRIDGE_QUEUE_PREFIX": client.settings.queue_prefix,
        "TOOLBRIDGE_RATE_LIMITS": "{}",
        "TOOLBRIDGE_STORE": client.settings.store or "",
        "TOOLBRIDGE_MODEL_PATIENCE_SECONDS": str(client.settings.model_patience_seconds),
    }
    options = [
        f"--{name}={value}" for name, value in [("hold-after", hold_after), ("script", script)] if value
    ]
    with _spawned(app, options, env) as worker:
        await worker.until("serving")
        yield worker


@contextmanager
def _spawned(app: str, options: list[str], env: Mapping[str, str]) -> Iterator[WorkerProcess]:
    with (
        tempfile.TemporaryDirectory() as marks,
        Path(marks, "log").open("wb") as log,
        subprocess.Popen(
            # -P keeps the working directory's own modules from standing in for those that we import.
            [sys.executable, "-P", "-m", "toolbridge.testing.crashing_worker", app, marks, *options],
            env=env,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield WorkerProcess(process, Path(marks))
        finally:
            process.kill()
