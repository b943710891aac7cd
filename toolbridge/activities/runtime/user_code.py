"""Calling tools and hooks, sync or async, with a time limit and their context."""

import asyncio
import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import anyio
import anyio.to_thread
from temporalio import activity
from temporalio.exceptions import ApplicationError

from toolbridge.records import limits
from toolbridge.records.text import clip, well_formed
from toolbridge.tools.context import ToolContext

USER_CODE = "user code: "
"""Begins the name of each task that runs a tool or a hook, so that one which blocks the loop can be named."""


class TimedOut(Exception):
    """Ours, unlike a `TimeoutError` that user code raises."""


async def call(fn: Callable[[], Any], seconds: float) -> Any:
    running = start(fn)
    try:
        return await outcome(running, seconds)
    finally:
        running.cancel()


def start(fn: Callable[[], Any], check: Callable[[], None] = lambda: None) -> "asyncio.Task[Any]":
    """`check` runs last of all before the function, in its thread, and may raise to stop it."""
    named = fn.func if isinstance(fn, partial) else fn
    name = activity.info().activity_type
    if name.startswith("toolbridge."):
        name = getattr(named, "__qualname__", name)
    return asyncio.create_task(_invoke(fn, check), name=f"{USER_CODE}{name}")


async def outcome(running: "asyncio.Task[Any]", seconds: float, *, interruptible: bool = True) -> Any:
    """With `interruptible=False`, cancellation is ignored: an effect that has begun is seen to its end."""
    loop = asyncio.get_running_loop()
    ends = loop.time() + seconds
    while not running.done() and loop.time() < ends:
        try:
            await asyncio.wait([running], timeout=ends - loop.time())
        except asyncio.CancelledError:
            if interruptible:
                raise
    if not running.done():
        raise TimedOut(f"It timed out after {round(seconds, 1):g} s.")
    if running.cancelled():  # to Temporal, a cancelled activity would be one that never started
        raise RuntimeError("It raised CancelledError.")
    return running.result()


async def _invoke(fn: Callable[[], Any], check: Callable[[], None]) -> Any:
    def checked() -> Any:
        check()
        return fn()

    try:
        if inspect.iscoroutinefunction(fn):
            return await checked()
        # A thread for each call: one that waited for a free thread could start after its timeout.
        unlimited = anyio.CapacityLimiter(math.inf)
        value = await anyio.to_thread.run_sync(checked, abandon_on_cancel=True, limiter=unlimited)
        return await value if inspect.isawaitable(value) else value
    except SystemExit as error:
        raise RuntimeError(f"It called sys.exit({error.code!r}).") from error


async def call_hook(hook: Callable[..., Any], args: object, ctx: ToolContext, seconds: float) -> Any:
    return await call(partial(hook, args, ctx), seconds)


@contextmanager
def final_from(attempt: int) -> Iterator[None]:
    """Stop retrying a hook that fails. The retry policy's further attempts are for workers that are lost."""
    try:
        yield
    except Exception as error:
        if activity.info().attempt < attempt:
            raise
        raise ApplicationError(message_of(error), type=type(error).__name__, non_retryable=True) from error


def message_of(error: BaseException) -> str:
    return well_formed(clip(str(error), limits.NOTE_CHARS)) or type(error).__name__


def fault_of(error: BaseException) -> str:
    """For the audit record. The model is not shown it, since a stray exception can hold secrets."""
    return (
        message_of(error)
        if isinstance(error, TimedOut)
        else f"It raised {type(error).__name__}: {message_of(error)}."
    )
