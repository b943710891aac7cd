"""Passing what a model wrote through the agent's `answer` guard, before any of it is stored."""

import dataclasses
import json
from contextlib import suppress

from toolbridge.agent import Agent
from toolbridge.providers.base import Completion
from toolbridge.records.messages import unfenced
from toolbridge.records.text import compact_json
from toolbridge.tools.context import RunContext
from toolbridge.tools.guard import Blocked

from .hooks import WITHHELD, HookFailed, guarded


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
