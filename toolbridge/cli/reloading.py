"""The worker of `toolbridge dev`: a process that is replaced whenever the app changes."""

import asyncio
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from watchfiles import Change, PythonFilter, awatch

from toolbridge.client.client import Client
from toolbridge.errors import ToolbridgeError
from toolbridge.temporal.presence import is_served

from .output.terminal import say

_LOAD = "import sys; from toolbridge.cli.commands.serve import try_loading; try_loading(sys.argv[1])"


class ReloadingWorker:
    """A process, since Python cannot reload a module and all that it has imported."""

    def __init__(self, app: str, env: Mapping[str, str]) -> None:
        self._app, self._env = app, env
        self._process: Process | None = None

    @asynccontextmanager
    async def running(self, client: Client) -> AsyncIterator[None]:
        watching = asyncio.create_task(self._watch())
        try:
            process = await self._start()
            while not await is_served(client.temporal, client.settings.task_queue):
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.1):
                        await process.wait()
                    raise ToolbridgeError("The worker did not start.")
            yield
        finally:
            watching.cancel()
            await asyncio.wait([watching])
            await self._stop()

    async def _watch(self) -> None:
        folders = {Path.cwd(), Path(self._app).resolve().parent}
        async for _ in awatch(*folders, watch_filter=_matters, ignore_permission_denied=True):
            if fault := await self._fault():
                say((fault, "red"), "\nThe worker goes on as it was, until you save again.", stderr=True)
                continue
            say(("Reloading, once the effects in flight are done.", "dim"), stderr=True)
            await self._stop()
            await self._start()

    async def _fault(self) -> str | None:
        """Why the app does not load now, found before the worker that does work is stopped."""
        trial = await self._python("-c", _LOAD, self._app, stdout=PIPE, stderr=STDOUT)
        said, _ = await trial.communicate()
        return said.decode(errors="replace").strip() or "It did not load." if trial.returncode else None

    async def _start(self) -> Process:
        self._process = await self._python("-m", "toolbridge", "worker", self._app)
        return self._process

    async def _stop(self) -> None:
        if self._process and self._process.returncode is None:
            self._process.terminate()
            await self._process.wait()

    async def _python(self, *arguments: str, stdout: int | None = None, stderr: int | None = None) -> Process:
        # Its own session, so that Ctrl-C reaches us alone and the worker is stopped before Temporal.
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", *arguments),
            env=self._env,
            stdin=DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )


def _matters(change: Change, path: str) -> bool:
    return PythonFilter()(change, path) or Path(path).name in (".env", "prices.json")
