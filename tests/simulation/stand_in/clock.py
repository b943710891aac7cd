"""An event loop on a virtual clock, and all else that would make two runs of one seed differ."""

import asyncio
import functools
import random
import sys
import time
import uuid
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import Context, ContextVar
from datetime import UTC, datetime

import anyio.to_thread
import pytest
import time_machine
from cachetools import TTLCache

EPOCH = datetime(2026, 3, 2, 9, tzinfo=UTC).timestamp()
PROCESS = ContextVar("process", default=None)
"""The worker process that the running code belongs to."""


class _Ready(deque):
    """Keeps back the callbacks of a frozen process, as the kernel would."""

    def append(self, handle):
        process = handle._context.get(PROCESS)
        if process and process.frozen:
            process.parked.append(handle)
        else:
            super().append(handle)


class VirtualLoop(asyncio.BaseEventLoop):
    """With nothing ready it calls `when_idle`. If that has nothing to do, it jumps to the next timer."""

    def __init__(self, traveller):
        super().__init__()
        self._traveller, self._now = traveller, 0.0
        self._selector, self._ready, self._clock_resolution = self, _Ready(), 1e-6
        self.when_idle = lambda: False

    def time(self):
        return self._now

    def select(self, timeout):
        if timeout != 0:
            self._move_to(self._now + 0.001)
            if not self.when_idle():
                if timeout is None:
                    raise RuntimeError("The simulation waits for something that nothing will do.")
                self._move_to(max(self._now, self._scheduled[0].when()))
        return []

    def _move_to(self, now):
        self._now = now
        self._traveller.move_to(EPOCH + now)

    def thaw(self, process):
        process.frozen = False
        self._ready.extend(process.parked)
        process.parked.clear()

    def run_in_executor(self, executor, function, *args):
        return self.create_task(_at_once(function, *args))

    def call_exception_handler(self, context):
        """Workers die with their futures unread, which asyncio would log long afterwards."""

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


def later(seconds, callback, *args):
    """A timer that belongs to no worker, and so fires even if the one that set it is frozen."""
    return asyncio.get_running_loop().call_later(seconds, callback, *args, context=Context())


async def _at_once(function, *args, **_thread_options):
    return function(*args)


@contextmanager
def virtual_loop(seed):
    """While the block runs, clocks follow the loop, IDs follow the seed, and nothing uses a thread."""
    ids = random.Random(seed)
    with ExitStack() as stack:
        loop = VirtualLoop(stack.enter_context(time_machine.travel(EPOCH, tick=False)))
        stack.callback(loop.close)
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(time, "monotonic", loop.time)
        patch.setattr(time, "perf_counter", loop.time)
        patch.setattr(uuid, "uuid4", lambda: uuid.UUID(int=ids.getrandbits(128), version=4))
        patch.setattr(anyio.to_thread, "run_sync", _at_once)
        patch.setattr(ThreadPoolExecutor, "submit", _submit_at_once)
        for module, name, cache in _timed_caches():
            patch.setattr(module, name, TTLCache(cache.maxsize, cache.ttl, loop.time))
        yield loop


def _submit_at_once(_executor, function, *args):
    future = Future()
    try:
        future.set_result(function(*args))
    except Exception as error:
        future.set_exception(error)
    return future


@functools.cache
def _timed_caches():
    """They would carry answers from one scenario into the next, and expire them by the real clock."""
    modules = [module for name, module in sys.modules.items() if name.startswith("toolbridge.")]
    return [
        (m, name, value) for m in modules for name, value in vars(m).items() if isinstance(value, TTLCache)
    ]
