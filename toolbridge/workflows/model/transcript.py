"""The transcript that the workflow owns and workers keep a copy of."""

from toolbridge.records import limits
from toolbridge.records.messages import Cursor, Message, TranscriptPage, UserMessage
from toolbridge.workflows.journal import Journal

from .compaction import compacted

_INLINE_BYTES = 64_000


class Transcript:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._reindex()

    def _reindex(self) -> None:
        self._cursors = [Cursor()]
        self._offsets = [0]
        self._cached = 0
        for message in self._journal.state.messages:
            self._index(message)

    def _index(self, message: Message) -> None:
        encoded = message.to_json()
        self._cursors.append(self._cursors[-1].after(encoded))
        self._offsets.append(self._offsets[-1] + len(encoded))

    @property
    def size(self) -> int:
        return self._offsets[-1]

    def append(self, *messages: Message) -> None:
        for message in messages:
            self._journal.state.messages.append(message)
            self._index(message)

    def since_request(self) -> list[Message]:
        """What has followed the user's latest message."""
        messages = self._journal.state.messages
        asked = (i for i, m in enumerate(messages) if isinstance(m, UserMessage) and not m.notice)
        return messages[max(asked, default=-1) + 1 :]

    def mark_cached(self) -> None:
        """The worker that made the last turn has everything up to here, that turn included."""
        self._cached = len(self._journal.state.messages)

    def delta(self) -> tuple[Cursor, list[Message] | None]:
        small = self.size - self._offsets[self._cached] <= _INLINE_BYTES
        new = self._journal.state.messages[self._cached :] if small else None
        return self._cursors[self._cached], new

    def page(self, after: Cursor) -> TranscriptPage:
        messages = self._journal.state.messages
        start = after.length if self._cursors[after.length : after.length + 1] == [after] else 0
        end = min(start + 1, len(messages))
        while end < len(messages) and self._offsets[end + 1] - self._offsets[start] <= limits.PAGE_BYTES:
            end += 1
        return TranscriptPage(
            start=start, messages=messages[start:end], end=self._cursors[end], more=end < len(messages)
        )

    def compact(self, why: str) -> bool:
        """Halve it, so that the vendor's cache is lost seldom. False if it cannot get much smaller."""
        state, before = self._journal.state, self.size
        budget = state.exchange.settings.context_budget if state.exchange else before
        messages, effects = compacted(state.messages, state.effects, min(before, budget) // 2)
        if sum(len(message.to_json()) for message in messages) > before * 0.9:
            return False
        state.messages, state.effects = messages, effects
        self._reindex()
        if state.exchange:
            state.exchange.result.compacted = True
        self._journal.add("compacted", text=f"{why}: {before:,} bytes became {self.size:,}.")
        return True
