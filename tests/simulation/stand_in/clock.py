"""An event loop on a virtual clock, and all else that would make two runs of one seed differ."""

import asyncio
import random
import time
import uuid
from collections import deque
from contextlib import ExitStack, contextmanager
from contextvars import Context, ContextVar
from datetime import UTC, datetime
from types import SimpleNamespace

import anyio.to_thread
import pytest
import time_machine
from obstore.store import LocalStore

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
        _store_without_threads(patch)
        yield loop


def _store_without_threads(patch):
    """obstore's async methods answer from threads of their own, at no repeatable moment."""

    def inline(method):
        async def call(*args, **options):
            return method(*args, **options)

        return call

    def get(store, name):
        return SimpleNamespace(bytes_async=inline(store.get(name).bytes))

    def listing(store, *args, real=LocalStore.list, **options):
        found = real(store, *args, **options)
        return SimpleNamespace(collect=found.collect, collect_async=inline(found.collect))

    for name in ("put", "delete", "list_with_delimiter"):
        patch.setattr(LocalStore, f"{name}_async", inline(getattr(LocalStore, name)))
    patch.setattr(LocalStore, "get_async", inline(get))
    patch.setattr(LocalStore, "list", listing)
