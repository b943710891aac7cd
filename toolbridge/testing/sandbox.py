"""A server, queues and worker processes for trying things without touching real runs."""

import asyncio
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from toolbridge.client.client import Client, connect, temporal_options
from toolbridge.devserver import DevServer
from toolbridge.errors import ToolbridgeError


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


async def isolated_client(address: str) -> Client:
    """Its tool queues are its own too: a test's worker must never take a real payment."""
    queue = f"sandbox-{uuid.uuid4().hex[:8]}"
    client = await connect(address, task_queue=queue)
    client._settings.queue_prefix = f"{queue}-"
    client._settings.rate_limits = {}
    client._settings.model_patience_seconds = 10
    return client


@asynccontextmanager
async def worker_process(
    client: Client, app: str, *options: str, env: Mapping[str, str] | None = None
) -> AsyncIterator[subprocess.Popen[bytes]]:
    """A worker for `client`'s queues in a process of its own; `crashing_worker.py` has the options."""
    settings = {
        "TEMPORAL_ADDRESS": client.temporal.service_client.config.target_host,
        "TOOLBRIDGE_TASK_QUEUE": client._settings.task_queue,
        "TOOLBRIDGE_QUEUE_PREFIX": client._settings.queue_prefix,
        "TOOLBRIDGE_RATE_LIMITS": "{}",
        "TOOLBRIDGE_MODEL_PATIENCE_SECONDS": str(client._settings.model_patience_seconds),
    }
    with tempfile.TemporaryDirectory() as folder:
        ready, log = Path(folder, "ready"), Path(folder, "log")
        command = [
            sys.executable,
            "-m",
            "toolbridge.testing.crashing_worker",
            app,
            f"--ready={ready}",
            *options,
        ]
        with _process(command, {**os.environ, **settings, **(env or {})}, log) as process:
            while not ready.exists():
                if process.poll() is not None:
                    raise ToolbridgeError(
                        f"The worker did not start. {log.read_text(errors='replace')[-2000:]}"
                    )
                await asyncio.sleep(0.05)
            yield process


@contextmanager
def _process(command: list[str], env: Mapping[str, str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
