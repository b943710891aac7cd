"""Passing an agent's guards what was said before the conversation came to it."""

import asyncio
import json
from datetime import timedelta

from temporalio import activity

from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.hooks import WITHHELD, HookFailed, guarded
from toolbridge.activities.runtime.registry import Registry
from toolbridge.records import limits, names
from toolbridge.records.messages import Message, ToolCall, TranscriptPage
from toolbridge.records.text import compact_json
from toolbridge.records.turns import UNREAD, Reread, RereadTask
from toolbridge.tools.guard import Blocked

_AT_ONCE = 8


class RereadActivities:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @activity.defn(name=names.REREAD)
    async def reread(self, task: RereadTask) -> Reread:
        """One page. It is read by query, so history gets only what the guards change."""
        guards, info = _Guards(self._registry, task), activity.info()
        run = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
        with heartbeats():
            page: TranscriptPage = await run.query(
                "transcript", task.after, result_type=TranscriptPage, rpc_timeout=timedelta(seconds=20)
            )
            wanted = [each for each in enumerate(page.messages, page.start) if _is_wanted(task, *each)]
            read = Reread(end=page.end, more=page.more)
            try:
                read.notes = [await guards.text(note) for note in task.notes]
                for start in range(0, len(wanted), _AT_ONCE):
                    batch = wanted[start : start + _AT_ONCE]
                    passed = await asyncio.gather(*(guards.message(message) for _, message in batch))
                    read.changed |= {
                        at: now for (at, was), now in zip(batch, passed, strict=True) if now != was
                    }
            except HookFailed as failure:
                return Reread(end=task.after, failure=str(failure))
        if len(read.to_json()) > limits.PLANNED_TURN_BYTES:
            return Reread(end=task.after, failure="The guards returned too much text.")
        return read


def _is_wanted(task: RereadTask, place: int, message: Message) -> bool:
    has_passed = task.staff_only and message.role == "user" and not message.notice
    return place != task.but and not has_passed


class _Guards:
    """`result` sees what tools gave, and `message` all the rest, since any of it can repeat the user."""

    def __init__(self, registry: Registry, task: RereadTask) -> None:
        self._registry, self._scope = registry, task.scope
        self._guard = registry.require_agent(task.scope.agent).guard

    async def message(self, message: Message) -> Message:
        text = await self.text(message.text, is_result=message.role == "tool")
        if message.role == "assistant":
            calls = [await self._call(call) for call in message.calls]
            return message.model_copy(update={"text": text, "calls": calls})
        files = None if text != message.text and text in (UNREAD, WITHHELD) else message.files
        return message.model_copy(update={"text": text, "files": files})

    async def text(self, text: str, *, is_result: bool = False) -> str:
        if not text.strip():
            return text
        name, hook = ("result", self._guard.result) if is_result else ("message", self._guard.message)
        try:
            return await guarded(name, hook, text, Contexts.of(self._registry, self._scope, text).for_run())
        except Blocked:
            return WITHHELD if is_result else UNREAD

    async def _call(self, call: ToolCall) -> ToolCall:
        """The guard gets each string by itself, so that the arguments stay JSON."""
        try:
            given = json.loads(call.arguments)
            passed = await self._strings_in(given)
            arguments = call.arguments if passed == given else compact_json(passed)
        except (ValueError, RecursionError):
            arguments = await self.text(call.arguments)
        return call.model_copy(update={"arguments": arguments})

    async def _strings_in(self, value: object) -> object:
        if isinstance(value, dict):
            return {name: await self._strings_in(item) for name, item in value.items()}
        if isinstance(value, list):
            return [await self._strings_in(item) for item in value]
        return await self.text(value) if isinstance(value, str) else value
