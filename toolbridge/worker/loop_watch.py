"""How far behind the event loop is, and who is blocking it."""

import asyncio
import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from toolbridge.activities.runtime.user_code import USER_CODE

logger = logging.getLogger(__name__)

_TICK = 0.05
_SMOOTHING = 0.25  # the weight of the latest tick
_BLOCKED_AFTER = 2.0


class LoopWatch:
    """A timer on the loop measures its lag, and a thread notices when the timer stops."""

    def __init__(self) -> None:
        self._loop, self._thread_id = asyncio.get_running_loop(), threading.get_ident()
        self._due = time.monotonic()
        self._lag = 0.0
        self._stopped = threading.Event()
        self.users = 0
        # Not at once: making a Temporal worker can take seconds, and holds up no work.
        self._timer: asyncio.Handle = self._loop.call_soon(self._start)

    @property
    def lag(self) -> float:
        """Seconds by which a ready callback has lately had to wait."""
        return max(self._lag, time.monotonic() - self._due)

    def stop(self) -> None:
        self._stopped.set()
        self._timer.cancel()

    def _start(self) -> None:
        self._due = time.monotonic()
        self._tick()
        threading.Thread(target=self._watch, name="toolbridge-loop-watch", daemon=True).start()

    def _tick(self) -> None:
        now = time.monotonic()
        self._lag += _SMOOTHING * (now - self._due - self._lag)
        self._due = now + _TICK
        self._timer = self._loop.call_later(_TICK, self._tick)

    def _watch(self) -> None:
        reported = None
        while not self._stopped.wait(_BLOCKED_AFTER / 4):
            due = self._due
            if (
                due != reported
                and time.monotonic() - due > _BLOCKED_AFTER
                and (task := asyncio.current_task(self._loop))
            ):
                reported = due
                self._report(task.get_name())

    def _report(self, task: str) -> None:
        frame = sys._current_frames()[self._thread_id]  # noqa: SLF001  (documented, despite its name)
        fields = {"tool" if task.startswith(USER_CODE) else "task": task.removeprefix(USER_CODE)}
        fields["at"] = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        logger.warning(
            "The event loop is blocked by %s. Await slow work, or do it in a sync tool.",
            task.removeprefix(USER_CODE),
            extra={"toolbridge": fields},
        )


_watches: dict[asyncio.AbstractEventLoop, LoopWatch] = {}


def lag() -> float:
    """The worst of this process's loops, which share one interpreter."""
    return max((watch.lag for watch in list(_watches.values())), default=0)


@contextmanager
def watching_loop() -> Iterator[None]:
    """One watch for the running loop, however many workers are on it."""
    loop = asyncio.get_running_loop()
    watch = _watches[loop] = _watches.get(loop) or LoopWatch()
    watch.users += 1
    try:
        yield
    finally:
        watch.users -= 1
        if not watch.users:
            _watches.pop(loop).stop()
