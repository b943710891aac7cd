"""The transcript that the workflow owns and workers keep a copy of."""

from toolbridge.records import limits
from toolbridge.records.files import FileRef
from toolbridge.records.long_texts import LongText
from toolbridge.records.messages import Cursor, Message, TranscriptPage, UserMessage, files_of
from toolbridge.workflows.run.journal import Journal
from toolbridge.workflows.run.state import State

_INLINE_BYTES = 64_000


class Transcript:
    def __init__(self, journal: Journal) -> None:
        self._state = journal.state
        self.too_large_to_carry = False
        """The run would continue as new, and waits for a compaction."""
        self.replace(self.messages)

    @property
    def messages(self) -> list[Message]:
        return self._state.messages

    def replace(self, messages: list[Message]) -> None:
        self._state.messages = messages
        self._cursors = [Cursor()]
        self._offsets = [0]
        self._cached = 0
        for message in messages:
            self._index(message)

    def _index(self, message: Message) -> None:
        encoded = message.to_json()
        self._cursors.append(self._cursors[-1].after(encoded))
        self._offsets.append(self._offsets[-1] + len(encoded))

    @property
    def size(self) -> int:
        return self._offsets[-1]

    @property
    def end(self) -> Cursor:
        return self._cursors[-1]

    def size_of(self, places: range) -> int:
        return self._offsets[places.stop] - self._offsets[places.start]

    def append(self, *messages: Message) -> None:
        """Tools get every file. Only images and PDFs stay attached, since the others are told as text."""
        for message in messages:
            files = files_of(message)
            self._keep_for_tools(files)
            if len(media := [file for file in files if file.is_media]) < len(files):
                message = message.model_copy(update={"files": media or None})
            self.messages.append(message)
            self._index(message)

    def _keep_for_tools(self, files: list[FileRef]) -> None:
        if files:
            earlier = [file for file in self._state.files or () if file not in files]
            self._state.files = [*earlier, *files][-limits.FILES_IN_VIEW :]

    @property
    def request(self) -> int:
        """The place of the user's latest message, or -1."""
        asked = (i for i, m in enumerate(self.messages) if isinstance(m, UserMessage) and not m.notice)
        return max(asked, default=-1)

    @property
    def unread(self) -> range:
        """The places of what the model has yet to see."""
        spoken = (place for place, message in enumerate(self.messages) if message.role == "assistant")
        return range(max(spoken, default=-1) + 1, len(self.messages))

    def since_request(self) -> list[Message]:
        return self.messages[self.request + 1 :]

    def mark_cached(self) -> None:
        """The worker that made the last turn has everything up to here, that turn included."""
        self._cached = len(self.messages)

    def delta(self) -> tuple[Cursor, list[Message] | None]:
        small = self.size - self._offsets[self._cached] <= _INLINE_BYTES
        return self._cursors[self._cached], self.messages[self._cached :] if small else None

    def page(self, after: Cursor) -> TranscriptPage:
        messages = self.messages
        start = after.length if self._cursors[after.length : after.length + 1] == [after] else 0
        end = min(start + 1, len(messages))
        while end < len(messages) and self._offsets[end + 1] - self._offsets[start] <= limits.PAGE_BYTES:
            end += 1
        return TranscriptPage(
            start=start, messages=messages[start:end], end=self._cursors[end], more=end < len(messages)
        )


def keep_long_text(state: State, whole: LongText) -> None:
    """From now on the model may read it. Past the limits, the oldest go."""
    kept = [*(text for text in state.long_texts or () if text.id != whole.id), whole][-limits.LONG_TEXTS :]
    while sum(len(text.text or "") for text in kept) > limits.RESULT_CHARS_PER_TURN and len(kept) > 1:
        kept.remove(next(text for text in kept if text.text))
    state.long_texts = kept
