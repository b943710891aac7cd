"""Running the guards on text that is not the message under way."""

import asyncio

from temporalio import activity

from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.hooks import HookFailed, guarded
from toolbridge.activities.runtime.registry import Registry
from toolbridge.records import limits, names
from toolbridge.records.runs import HistoryMessage
from toolbridge.records.tasks import Scope
from toolbridge.records.turns import UNREAD, Screened, ScreenTask
from toolbridge.tools.guard import Blocked

_AT_ONCE = 8
_MOST_BYTES = 2 * limits.HISTORY_BYTES


class ScreenActivities:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @activity.defn(name=names.SCREEN)
    async def screen(self, task: ScreenTask) -> Screened:
        passed: list[str] = []
        with heartbeats():
            for start in range(0, len(task.said), _AT_ONCE):
                batch = (self._passed(task.scope, said) for said in task.said[start : start + _AT_ONCE])
                for text in await asyncio.gather(*batch):
                    if isinstance(text, HookFailed):
                        return Screened(failure=str(text))
                    passed.append(text)
        changed = {place: text for place, text in enumerate(passed) if text != task.said[place].content}
        if len((screened := Screened(changed=changed)).to_json()) > _MOST_BYTES:
            return Screened(failure=f"The guards returned over {_MOST_BYTES:,} bytes.")
        return screened

    async def _passed(self, scope: Scope, said: HistoryMessage) -> str | HookFailed:
        """All of it comes from outside, whoever is said to have written it, so `message` sees every line."""
        guard = self._registry.require_agent(scope.agent).guard
        ctx = Contexts.of(self._registry, scope, said.content).for_run()
        try:
            text = await guarded("message", guard.message, said.content, ctx)
            if said.role == "assistant":
                text = await guarded("answer", guard.answer, text, ctx)
        except Blocked:
            return UNREAD
        except HookFailed as failure:
            return failure
        return text if text.strip() else UNREAD
