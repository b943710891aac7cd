"""Carrying a call's word to the holder of its remembered key."""

from temporalio import activity

from toolbridge.records import names
from toolbridge.records.keys import HeldKey, KeyAnswer, KeyTask
from toolbridge.settings import Settings

from .heartbeat import heartbeats
from .holders import Holder


class ClaimActivities:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def _holder(self, of: KeyTask | HeldKey, key: str) -> Holder:
        return Holder(activity.client(), self._settings, of.tool, key, of.tree)

    @activity.defn(name=names.CLAIM)
    async def claim(self, task: KeyTask) -> KeyAnswer:
        with heartbeats():
            answer = await self._holder(task, task.key).change(task.change)
            if task.instead_of and answer.status in ("granted", "doubt"):
                unwanted = task.instead_of if answer.status == "granted" else task.key
                await self._holder(task, unwanted).change(task.change.model_copy(update={"action": "leave"}))
        return answer

    @activity.defn(name=names.CLAIMANT_IS_OPEN)
    async def claimant_is_open(self, held: HeldKey) -> bool:
        holder = self._holder(held, held.key)
        return await holder.tree_is_open() or (held.owner is not None and await holder.is_open(held.owner))
