"""Calling an agent's hooks and guards, each of which gets a few tries and then fails closed."""

import asyncio
import dataclasses
import json
import logging
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from toolbridge.agent import Agent
from toolbridge.providers.base import Completion
from toolbridge.records import limits
from toolbridge.records.messages import unfenced
from toolbridge.records.text import clip, compact_json, well_formed
from toolbridge.tools.context import RunContext
from toolbridge.tools.guard import Blocked, TextHook

from .user_code import TimedOut, outcome, start

logger = logging.getLogger(__name__)
T = TypeVar("T")

_SECONDS = 20
_PAUSES = (0.25, 1)
LONGEST = timedelta(seconds=(len(_PAUSES) + 1) * _SECONDS + sum(_PAUSES))
WITHHELD = "[A guard withheld this text.]"


class HookFailed(Exception):
    """Its message names the hook, and holds nothing of the hook's own, which may be a secret."""


class Unusable(ValueError):
    """What a hook returned cannot be used. The message is ours."""


async def run_hook(
    name: str,
    fn: Callable[[], Any],
    check: Callable[[Any], T],
    *,
    interruptible: bool = True,
    also: type[Exception] = Blocked,
) -> T:
    """A guard's `Blocked` is its answer and no failure, and so is its `also`."""
    for pause in (*_PAUSES, None):
        running = start(fn)
        try:
            return check(await outcome(running, _SECONDS, interruptible=interruptible))
        except Exception as error:
            if isinstance(error, (Blocked, also)) and name.startswith("Guard"):
                raise
            _log_failure(name, error)
            why = (
                str(error) if isinstance(error, Unusable | TimedOut) else f"It raised {type(error).__name__}."
            )
        finally:
            running.cancel()
        if pause:
            await outcome(asyncio.create_task(asyncio.sleep(pause)), _SECONDS, interruptible=interruptible)
    raise HookFailed(f"The hook {name} failed. {why}")


def _log_failure(name: str, error: Exception) -> None:
    if name.startswith("Guard") and not isinstance(error, Unusable | TimedOut):
        # Its message may quote the very text that the guard was to mask.
        frames = "".join(traceback.format_tb(error.__traceback__))
        logger.error("The hook %s failed with %s, at:\n%s", name, type(error).__name__, frames)
    else:
        logger.error("The hook %s failed", name, exc_info=error)


def as_text(value: object, limit: int | None = None) -> str:
    if not isinstance(value, str):
        raise Unusable(f"It must return text, not {type(value).__name__}.")
    try:
        return limits.require_text("text", value, limit) if limit else well_formed(value)
    except ValueError as error:
        raise Unusable(str(error)) from None


async def guarded(
    name: str,
    hook: TextHook | None,
    text: str,
    ctx: RunContext,
    *,
    limit: int | None = None,
    interruptible: bool = True,
) -> str:
    """Raises `Blocked` or `HookFailed`."""
    if hook is None:
        return text
    check = partial(as_text, limit=limit)
    return await run_hook(f"Guard({name}=)", partial(hook, text, ctx), check, interruptible=interruptible)


def words_of(blocked: Blocked) -> str:
    return well_formed(clip(str(blocked), limits.NOTE_CHARS))


async def guarded_result(hook: TextHook | None, text: str, ctx: RunContext) -> tuple[str, str | None]:
    """Never raises, since the effect may have happened. With the text come the words of a `Blocked`."""
    try:
        return await guarded("result", hook, text, ctx, interruptible=False), None
    except Blocked as blocked:
        return WITHHELD, words_of(blocked)
    except HookFailed:
        return WITHHELD, None


class AnswerGuard:
    def __init__(self, agent: Agent, ctx: RunContext) -> None:
        self._hook, self._is_json, self._ctx = agent.guard.answer, agent.output is not None, ctx

    async def passed(self, completion: Completion) -> Completion:
        """Raises `Blocked` or `HookFailed`."""
        if self._hook is None or not (text := completion.text):
            return completion
        if self._is_json:
            with suppress(ValueError, RecursionError):  # so that no escape hides a word from the guard
                text = compact_json(json.loads(unfenced(text)))
        passed = await guarded("answer", self._hook, text, self._ctx)
        # The vendor's own form of the turn has the words as they were.
        return dataclasses.replace(
            completion, text=passed, native=completion.native if passed == text else None
        )

    async def passed_error(self, message: str) -> str:
        """A vendor's error can quote what the model wrote."""
        try:
            return await guarded("answer", self._hook, message, self._ctx)
        except (Blocked, HookFailed):
            return WITHHELD
