"""Getting the conversation's next turn, whatever is in the conversation."""

from contextlib import suppress
from functools import partial

from temporalio.exceptions import ApplicationError

from toolbridge.records.messages import AssistantMessage, UserMessage, files_of
from toolbridge.records.turns import Phase, Turn
from toolbridge.workflows.activities import MessageFailed
from toolbridge.workflows.compat import Change
from toolbridge.workflows.released.compaction import ReleasedCompaction
from toolbridge.workflows.run.journal import Journal
from toolbridge.workflows.run.waiting import Waiter

from .refusals import Search
from .requests import Ask, CutOff, Halted, Refusal, Requests, Unanswered
from .steps import Steps
from .summaries import Summaries
from .transcript import Transcript

_SEARCHES = 5  # for one turn
_SMALLEST_WINDOW = 6_000  # bytes
_OVERFLOWED = "The model's context window overflowed"
_CUT_OFF = "[The user interrupted you, so your last answer was cut off. They saw it as far as it goes.]"
_STOPPED = "[Your last answer was cut off. The user saw it as far as it goes.]"


class Turns:
    def __init__(self, journal: Journal, transcript: Transcript, waiter: Waiter, steps: Steps) -> None:
        self._journal, self._transcript, self._steps = journal, transcript, steps
        self._requests = Requests(journal, transcript, waiter, steps)
        self._summaries = Summaries(journal, transcript, self._requests)
        self._released = ReleasedCompaction(journal, transcript)
        self._search = partial(Search, journal, transcript, self._requests)
        self._told_unseen: set[tuple[str, str]] = set()

    async def next(self, *, wrap_up: bool = False) -> Turn | None:
        """`None` if the run was halted, or went over its budget, first. Raises if no model answers."""
        journal = self._journal
        is_first = journal.exchange.result.steps == (journal.exchange.handed_at or 0)
        phase: Phase = "wrap_up" if wrap_up else "first" if is_first else "later"
        try:
            if journal.format.has(Change.SUMMARIES):
                await self._summaries.fit()
            else:
                self._released.fit()
            return await self._ask(phase)
        except CutOff as cut_off:
            self._keep(cut_off)
        except Halted:
            pass
        except Unanswered as failure:
            alone = journal.state.idle_timeout and journal.format.has(Change.UNANSWERED_MESSAGE)
            failed = MessageFailed if alone else ApplicationError
            raise failed(f"No model answered. {failure.text}", type="ModelUnreachable") from None
        return None

    async def _ask(self, phase: Phase) -> Turn:
        searches, format = 0, self._journal.format
        while True:
            searches += 1
            try:
                turn = await self._requests.ask(Ask(phase), make_room=partial(self._make_room, phase, set()))
            except Unanswered as failure:
                refusal = failure.refusal if format.has(Change.REFUSALS) and searches <= _SEARCHES else None
                if refusal and await self._remove_cause(self._search(phase, refusal), refusal):
                    continue
                raise
            if turn.stop != "refused" or not format.has(Change.REFUSALS):
                return self._take(turn)
            if not await self._gets_past_filter(phase, turn, may_search=searches <= _SEARCHES):
                return turn

    async def _remove_cause(self, search: Search, refusal: Refusal) -> bool:
        """No model takes the conversation. True if it is worth another try."""
        if (
            refusal.overflow or await search.message_is_refused()
        ):  # after an overflow, all else has been tried
            search.drop_message()
            return False
        return (
            search.drop_reasoning()
            or await search.takes(search.others)  # it was a slip of the vendor's
            or await search.drop_culprits(search.others)
            or await search.drop_surplus_files(search.others)
            # Each part is taken and the whole is not, so it is an overflow, in words that we do not know.
            or await self._summaries.make_room("The model refused the conversation as a whole", search)
        )

    async def _make_room(self, phase: Phase, searched: set[int], refusal: Refusal) -> bool:
        """What has just come in is looked at first, so that nothing older is dropped for it in vain."""
        if not self._journal.format.has(Change.SUMMARIES):
            return self._released.make_room(_OVERFLOWED)
        transcript, search = self._transcript, self._search(phase, refusal)
        if refusal.vague:
            return await self._rule_out_input(search)
        from_user = [place for place in transcript.unread if transcript.messages[place].role == "user"]
        suspects = [part for part in search.unread if part.file or part.place in from_user]
        is_large = sum(transcript.size_of(range(p, p + 1)) for p in from_user) > transcript.size // 2
        if refusal.model not in searched and (is_large or any(part.file for part in suspects)):
            searched.add(refusal.model)
            if await search.message_is_refused():
                return False
            if await search.drop_culprits(suspects) or await search.drop_surplus_files(suspects):
                return True
        return await self._summaries.make_room(_OVERFLOWED, search)

    async def _rule_out_input(self, search: Search) -> bool:
        """If the model answers the message alone, it is no outage. Still, no text is dropped on so little."""
        files, is_long = (
            [part for part in search.unread if part.file],
            self._transcript.size > _SMALLEST_WINDOW,
        )
        if not (files or is_long) or await search.message_is_refused():
            return False
        if await search.drop_culprits(files):
            return True
        why = "The model kept failing on the conversation as a whole"
        return is_long and not await search.takes(search.others) and await self._summaries.try_room(why)

    async def _gets_past_filter(self, phase: Phase, turn: Turn, *, may_search: bool) -> bool:
        """Some filters end the turn as `refused`, and would end every later one so.

        A refusal in the model's own words stands. With none, the cause may lie outside the message.
        """
        journal = self._journal
        refusal = Refusal(journal.exchange.model, f"{turn.charge.model}: it refused to answer.")
        search, found = self._search(phase, refusal), False
        if may_search and not turn.message.text.strip():
            with suppress(Halted, Unanswered):
                found = not await search.message_is_refused() and await search.drop_culprits(search.others)
        if found:
            journal.add("retry", text=refusal.text, charge=turn.charge, model=turn.charge.model)
        else:
            self._take(turn)
            if journal.state.idle_timeout:
                search.drop_unread()
        return found

    def _take(self, turn: Turn) -> Turn:
        journal, state = self._journal, self._journal.state
        state.step, state.briefing = state.step + 1, turn.briefing or state.briefing
        self._steps.note(state)
        journal.exchange.result.steps += 1
        self._tell_of_unseen(turn.unseen or {})
        self._transcript.append(turn.message)
        self._transcript.mark_cached()
        journal.add(
            "turn", text=turn.message.text, calls=turn.message.calls, charge=turn.charge, latency=turn.latency
        )
        return turn

    def _keep(self, turn: CutOff) -> None:
        journal = self._journal
        self._steps.note(journal.state)
        told = _STOPPED if journal.taken_over else _CUT_OFF
        self._transcript.append(AssistantMessage(text=turn.text), UserMessage(text=told, notice=True))
        journal.exchange.result.text = turn.text
        journal.add("turn", text=turn.text, calls=[], charge=turn.charge, latency=turn.latency, cut_off=True)

    def _tell_of_unseen(self, reasons: dict[str, str]) -> None:
        """Once for each file, though every later turn lacks it too."""
        for message in self._journal.state.messages if reasons else ():
            for file in files_of(message):
                if (reason := reasons.get(file.digest)) and (file.digest, reason) not in self._told_unseen:
                    self._told_unseen.add((file.digest, reason))
                    self._journal.warn(f"The model was not shown {file.name!r}: {reason}.")
