"""Temporal's development server, on loopback, as a child process."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import platformdirs
from filelock import FileLock

from toolbridge.errors import ToolbridgeError
from toolbridge.records.names import ATTRIBUTES

_CLI_VERSION = "1.7.0"
_CONFIG = {
    # Without these two, the server paces a turn at about 190 ms and not 60.
    "history.transferProcessorMaxPollRPS": "1000",
    "system.enableActivityEagerExecution": "true",
    "matching.enableFairness": "true",  # among tenants
}


def temporal_cli() -> Path:
    """`temporal` from PATH, or else conda-forge's, installed once into the user's cache."""
    if found := shutil.which("temporal"):
        return Path(found)
    home = platformdirs.user_cache_path("toolbridge", ensure_exists=True) / f"temporalio-cli-{_CLI_VERSION}"
    with FileLock(f"{home}.lock"):
        if not (home / "installed").exists():
            print(f"Installing Temporal's CLI {_CLI_VERSION} from conda-forge into {home}", file=sys.stderr)
            try:
                with ThreadPoolExecutor(1) as thread:  # the caller may have an event loop of its own
                    thread.submit(asyncio.run, _install(home)).result()
            except Exception as error:
                raise ToolbridgeError(
                    f"Temporal's CLI could not be installed: {error}\n"
                    "Put `temporal` on PATH, or set TEMPORAL_ADDRESS to a running server."
                ) from None
            (home / "installed").touch()
    return home / "bin" / "temporal"


async def _install(home: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [f"temporalio-cli=={_CLI_VERSION}"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, home, show_progress=True)


def free_port(preferred: int = 0) -> int:
    with _reserved(preferred) as (port,):
        return port


@contextmanager
def _reserved(*preferred: int) -> Iterator[list[int]]:
    """Distinct free ports. One that is 0 or taken is replaced by the system's choice.

    On Linux they stay bound during the block. A server can still listen on them, but the system gives them to
    nobody who asks for any free port, which Temporal's server does several times as it starts.
    """
    ports: list[int] = []
    with ExitStack() as holders:
        for port in preferred:
            holder = holders.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                holder.bind(("127.0.0.1", 0 if port in ports else port))
            except OSError:
                holder.bind(("127.0.0.1", 0))
            ports.append(holder.getsockname()[1])
        if sys.platform != "linux":  # elsewhere a bound socket would keep the server out too
            holders.close()
        yield ports


class DevServer:
    """With no `file`, state is kept in memory. A port that is taken is replaced by a free one."""

    def __init__(
        self,
        *,
        file: Path | None = None,
        port: int = 0,
        ui_port: int = 0,
        config: Mapping[str, str] | None = None,
    ) -> None:
        self._file = file
        self._config = _CONFIG | dict(config or {})
        self.port, self.ui_port = port, ui_port
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def ui_url(self) -> str:
        return f"http://127.0.0.1:{self.ui_port}"

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        cli, wanted = temporal_cli(), (self.port, self.ui_port)
        for _ in range(3):  # the ports that the server picks for itself can be taken before it uses them
            with _reserved(*wanted) as (self.port, self.ui_port), tempfile.TemporaryFile() as log:
                # Its own session, so that Ctrl-C reaches us alone and workers can be stopped first.
                self.process = subprocess.Popen(
                    [cli, *self._arguments()],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=_quiet_environment(),
                    start_new_session=True,
                )
                if self._became_ready(cli):
                    return
                self.stop()
                log.seek(0)
                said = log.read()[-1000:].decode(errors="replace").strip()
        raise ToolbridgeError(f"Temporal's dev server did not start: {said}")

    def stop(self) -> None:
        if self.process and self.process.poll() is None:
            if self._file:
                self.process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(5)
            self.process.kill()
            self.process.wait()

    def _arguments(self) -> list[str]:
        arguments = [
            "server",
            "start-dev",
            "--ip=127.0.0.1",
            f"--port={self.port}",
            f"--ui-port={self.ui_port}",
        ]
        arguments += ["--log-level=error", *([f"--db-filename={self._file}"] if self._file else [])]
        arguments += [f"--search-attribute={name}={kind}" for name, kind in ATTRIBUTES.items()]
        return arguments + [f"--dynamic-config-value={name}={value}" for name, value in self._config.items()]

    def _became_ready(self, cli: Path) -> bool:
        """Ready is when it has taken the longer retention: by default it forgets closed runs in a day."""
        assert self.process is not None
        command = [
            str(cli),
            "operator",
            "namespace",
            "update",
            "-n=default",
            "--retention=720h",
            "--command-timeout=5s",
        ]
        command += [f"--address={self.address}", "--disable-config-file"]
        gives_up = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < gives_up:
            up = _listening(self.port) and _listening(self.ui_port)
            if up and subprocess.run(command, capture_output=True, env=_quiet_environment()).returncode == 0:
                return True
            time.sleep(0.05)
        return False


def _quiet_environment() -> dict[str, str]:
    """No version check, which calls out, and none of the user's settings for other servers."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
    return own | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
