"""Asking `Guard(call=)` about a call: the agent's own, and that of each agent above it."""

import asyncio
import copy
from dataclasses import replace

from toolbridge.records.base import Arguments
from toolbridge.tools.context import ToolError
from toolbridge.tools.guard import Blocked, GuardedCall

from .contexts import Contexts
from .hooks import HookFailed, Unusable, run_hook, words_of
from .user_code import message_of

_REFUSED = "Not run: a guard refused this call."


class CallRefused(Exception):
    """Its message is for the model."""

    def __init__(self, message: str, blocked: str | None = None) -> None:
        super().__init__(message)
        self.blocked = blocked


async def require_allowed(tool: str, args: Arguments, contexts: Contexts, call_id: str) -> None:
    """Raises `CallRefused`. A guard that breaks, or cannot be found, refuses too."""
    asked = [_refusal(name, tool, args, contexts, call_id) for name in contexts.agents_to_ask]
    if refusals := [each for each in await asyncio.gather(*asked) if each]:
        raise max(refusals, key=lambda refusal: refusal.blocked is not None)


async def _refusal(
    name: str, tool: str, args: Arguments, contexts: Contexts, call_id: str
) -> CallRefused | None:
    if (agent := contexts.registry.agents.get(name)) is None:
        return CallRefused(f"Not run: this worker lacks the agent {name}, whose guard must see the call.")
    hook, ctx = (
        agent.guard.call,
        replace(contexts.for_call(call_id, None), deps=contexts.registry.deps.get(name)),
    )
    assert hook is not None

    def ask() -> object:
        """Each try gets its own arguments, so that one which changes them cannot mislead the next."""
        return hook(GuardedCall(agent=contexts.scope.agent, tool=tool, arguments=copy.deepcopy(args)), ctx)

    try:
        allowed = await run_hook("Guard(call=)", ask, _allows, also=ToolError)
    except Blocked as blocked:
        return CallRefused(_REFUSED, words_of(blocked))
    except ToolError as error:
        return CallRefused(f"Not run: {message_of(error)}")
    except HookFailed as failure:
        return CallRefused(f"Not run. {failure}")
    return None if allowed else CallRefused(_REFUSED)


def _allows(answer: object) -> bool:
    if not isinstance(answer, bool | None):
        raise Unusable(f"It must return None, True or False, not {type(answer).__name__}.")
    return answer is not False
