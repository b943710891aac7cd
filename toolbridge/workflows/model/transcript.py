"""The transcript that the workflow owns and workers keep a copy of."""

from toolbridge.records import limits
from toolbridge.records.messages import Cursor, Message, TranscriptPage, UserMessage, files_of, without_files
from toolbridge.workflows.run.journal import Journal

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
        state = self._journal.state
        for message in messages:
            state.messages.append(message)
            self._index(message)
            if files := files_of(message):
                earlier = [file for file in state.files or () if file not in files]
                state.files = [*earlier, *files][-limits.FILES_IN_VIEW :]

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

    def fit(self) -> None:
        """Keep within what the agent allows, and what vendors take."""
        files = [file.for_model for message in self._journal.state.messages for file in files_of(message)]
        if len(files) > limits.FILES_IN_VIEW or sum(f.size for f in files) > limits.FILE_BYTES_IN_VIEW:
            self._drop_files("The conversation had too many files", latest_too=False)
        if self.size > self._journal.exchange.settings.context_budget:
            self._drop_files("The conversation outgrew its context budget", latest_too=False)
            self.compact("The conversation outgrew its context budget")

    def make_room(self, why: str) -> bool:
        """One step, the least costly first. False if there is none left."""
        return (
            self._drop_files(why, latest_too=False)
            or self.compact(why)
            or self._drop_files(why, latest_too=True)
        )

    def _drop_files(self, why: str, *, latest_too: bool) -> bool:
        state = self._journal.state
        holding = [place for place, message in enumerate(state.messages) if files_of(message)]
        turns = [place for place, m in enumerate(state.messages) if m.role == "assistant"]
        # The model has yet to see what follows its last turn, and may still need the very latest.
        end = len(state.messages) if latest_too or not holding else min(holding[-1], max(turns, default=0))
        if not (dropped := [file for message in state.messages[:end] for file in files_of(message)]):
            return False
        reasons = {file.digest: "it was removed to save space" for file in dropped}
        state.messages = [without_files(m, reasons) for m in state.messages[:end]] + state.messages[end:]
        self._changed(f"{why}: the model no longer sees {', '.join(file.name for file in dropped)}.")
        return True

    def _changed(self, how: str) -> None:
        self._reindex()
        if exchange := self._journal.state.exchange:
            exchange.result.compacted = True
        self._journal.add("compacted", text=how)

    def compact(self, why: str) -> bool:
        """Halve it, so that the vendor's cache is lost seldom. False if it cannot get much smaller."""
        state, before = self._journal.state, self.size
        budget = state.exchange.settings.context_budget if state.exchange else before
        messages, effects = compacted(state.messages, state.effects, min(before, budget) // 2)
        if (after := sum(len(message.to_json()) for message in messages)) > before * 0.9:
            return False
        state.messages, state.effects = messages, effects
        self._changed(f"{why}: {before:,} bytes became {after:,}.")
        return True
