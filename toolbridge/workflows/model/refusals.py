"""Finding what a model refuses in a conversation, and taking out only that.

Vendors seldom say which part they refuse, so parts are sent by themselves, in probes whose answers are thrown
away. A refused group is halved. The groups that are taken do not overlap, so a search pays for the
conversation about once. What it finds leaves the transcript, and is never sent again.
"""

from datetime import timedelta

from toolbridge.records import limits
from toolbridge.records.messages import ToolResult, without_native
from toolbridge.records.parts import Part, file_of, parts_of, spans_of, without, without_calls
from toolbridge.records.turns import Phase
from toolbridge.workflows.run.journal import Journal

from .compaction import Compaction
from .requests import Ask, Refusal, Requests, Unanswered
from .transcript import Transcript

# The vendor's own words could quote what it refused, so the model is not given them.
_REFUSED = "the model's vendor refused it"
_PATIENCE_IF_VAGUE = timedelta(seconds=1)


class Search:
    """One search, after one refusal. Each `drop_` method says whether it dropped anything."""

    def __init__(
        self, journal: Journal, transcript: Transcript, requests: Requests, phase: Phase, refusal: Refusal
    ) -> None:
        self._journal, self._transcript, self._requests = journal, transcript, requests
        self._phase, self._refusal = phase, refusal
        self._own = Part(transcript.request)
        self.others = [part for part in parts_of(transcript.messages) if part != self._own]
        """All but the text of the message that is being answered, which every probe has."""
        self.unread = [part for part in self.others if part.place >= transcript.unread.start]
        self._is_new = self._own.place in transcript.unread
        self._taken: dict[frozenset[Part], bool] = {}

    async def takes(self, parts: list[Part]) -> bool:
        if (group := frozenset([self._own, *parts])) not in self._taken:
            self._taken[group] = await self._probe(group)
        return self._taken[group]

    async def _probe(self, group: frozenset[Part]) -> bool:
        ask = Ask(self._phase, probe=spans_of(self._transcript.messages, group))
        patience = _PATIENCE_IF_VAGUE if self._refusal.vague else timedelta.max
        try:
            turn = await self._requests.ask(ask, only=self._refusal.model, patience=patience)
        except Unanswered as failure:
            if not (failure.refusal or self._refusal.vague):
                raise
            return False
        text = "The model was sent a part of the conversation, to find what it refuses."
        self._journal.add("notice", text=text, charge=turn.charge)
        return turn.stop != "refused"

    async def message_is_refused(self) -> bool:
        """Even with nothing else beside it."""
        return not (self.others and await self.takes([]))

    def drop_reasoning(self) -> bool:
        """A vendor can refuse its own signed state, which costs nothing to try without."""
        messages = self._transcript.messages
        if changed := (plain := without_native(messages)) != messages:
            self._transcript.replace(plain)
        return changed

    async def drop_culprits(self, suspects: list[Part]) -> bool:
        """Those that are refused by themselves."""
        self._drop(culprits := await self._culprits(suspects))
        return bool(culprits)

    async def _culprits(self, suspects: list[Part]) -> list[Part]:
        if not suspects or len(self._taken) >= limits.PROBES or await self.takes(suspects):
            return []
        if len(suspects) == 1:
            return suspects
        half = len(suspects) // 2
        newer = await self._culprits(suspects[half:])  # first, as they are the likelier
        return await self._culprits(suspects[:half]) + newer

    async def drop_surplus_files(self, suspects: list[Part]) -> bool:
        """The oldest, if the model takes each of the files and not all together."""
        texts, files = [p for p in suspects if not p.file], [p for p in suspects if p.file]
        if len(files) < 2 or await self.takes(suspects):
            return False
        for surplus in range(1, len(files)):
            if await self.takes(texts + files[surplus:]):
                self._learn_most_files(files, len(files) - surplus)
                self._drop(files[:surplus])
                return True
        return False

    def _learn_most_files(self, files: list[Part], taken: int) -> None:
        """So that the next file needs no search. It is their number only if their size is no reason."""
        state, messages = self._journal.state, self._transcript.messages
        size = sum(file_of(messages, part).for_model.size for part in files)
        if size <= limits.FILE_BYTES_IN_VIEW and not self._refusal.overflow:
            model = self._journal.exchange.settings.models[self._refusal.model]
            state.most_files = (state.most_files or {}) | {model: taken}

    def drop_message(self) -> None:
        """With what came with it. If the model has taken it before, the fault is not the message's."""
        if self._is_new:
            self._drop([self._own, *(part for part in self.unread if part.place >= self._own.place)])

    def drop_unread(self) -> None:
        self._drop([self._own, *self.unread] if self._is_new else self.unread)

    def _drop(self, parts: list[Part]) -> None:
        compaction = Compaction(self._journal, self._transcript)
        for part in parts:
            self._journal.warn(f"{self._name(part)} is kept from the model. {self._refusal.text}")
        if Part(0) in parts and compaction.drop_summary():
            parts = [part for part in parts if part != Part(0)]
        if parts:
            before = self._transcript.messages
            after = without(before, parts, _REFUSED)
            # If the note is refused too, the fault is in the calls' form, and must not fail later messages.
            noted = {place for place, _ in parts if place < self._own.place and after[place] == before[place]}
            self._transcript.replace(without_calls(after, noted, _REFUSED))

    def _name(self, part: Part) -> str:
        messages = self._transcript.messages
        message = messages[part.place]
        if part.file:
            return f"The file {file_of(messages, part).name!r}"
        if isinstance(message, ToolResult):
            return f"The result of call {message.call_id}"
        if message.role == "assistant":
            return "One of its own earlier turns"
        if message.notice:
            return "The text of a file or a note"
        return "This message" if part == self._own else "An earlier message"
