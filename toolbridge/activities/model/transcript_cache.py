"""A worker's copies of transcripts, so that history holds each message and not each request."""

from dataclasses import dataclass, field
from datetime import timedelta

from cachetools import LRUCache
from temporalio import activity

from toolbridge.records.messages import Cursor, Message, TranscriptPage
from toolbridge.records.turns import TurnTask

_MESSAGE_OVERHEAD = 700  # bytes of Python objects around each message's text


@dataclass(frozen=True)
class Copy:
    messages: tuple[Message, ...] = ()
    end: Cursor = field(default_factory=Cursor)
    size: int = 0

    def plus(self, messages: list[Message]) -> "Copy":
        end, size = self.end, self.size
        for message in messages:
            encoded = message.to_json()
            end, size = end.after(encoded), size + len(encoded) + _MESSAGE_OVERHEAD
        return Copy((*self.messages, *messages), end, size)


class TranscriptCache:
    def __init__(self, capacity: int) -> None:
        self._copies: LRUCache[str | None, Copy] = LRUCache(capacity, getsizeof=lambda copy: copy.size)

    async def transcript_for(self, task: TurnTask) -> Copy:
        copy = self._copies.get(activity.info().workflow_id) or Copy()
        if task.new is not None and (task.known.length == 0 or task.known == copy.end):
            return (copy if task.known.length else Copy()).plus(task.new)
        self.keep(copy := await _catch_up(copy))
        return copy

    def keep(self, copy: Copy) -> None:
        if copy.size <= self._copies.maxsize:
            self._copies[activity.info().workflow_id] = copy


async def _catch_up(copy: Copy) -> Copy:
    """Read the rest by query, which adds nothing to history."""
    info = activity.info()
    run = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
    while True:
        page: TranscriptPage = await run.query(
            "transcript", copy.end, result_type=TranscriptPage, rpc_timeout=timedelta(seconds=20)
        )
        copy = (copy if page.start else Copy()).plus(page.messages)
        copy = Copy(copy.messages, page.end, copy.size)  # the workflow's digest, whichever version made it
        if not page.more:
            return copy
